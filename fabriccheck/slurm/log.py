"""The prolog's lines go to syslog and stderr. Writing them never fails."""

from __future__ import annotations

import os
import syslog
from contextlib import suppress

from fabriccheck.text import printable

_PRIORITIES = {"error": syslog.LOG_ERR, "warning": syslog.LOG_WARNING, "info": syslog.LOG_INFO}


def log(severity: str, text: str) -> None:
    line = printable(text)
    with suppress(OSError):
        os.write(2, f"fabriccheck: {line}\n".encode())
    syslog.openlog("fabriccheck", syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(_PRIORITIES[severity], line)
