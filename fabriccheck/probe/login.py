"""Stand in the login user's place while the probe is root."""

import os
import pwd

from .kernel import text


class acting_as:
    """Gives the user's home, and meanwhile only that user's rights, so no file is revealed that they cannot read."""

    def __init__(self, name: str) -> None:
        try:
            self.user = pwd.getpwnam(name)
        except KeyError:
            raise OSError(0, "the node does not know the user " + ascii(name)) from None
        self.switch = os.geteuid() == 0 and self.user.pw_uid != 0
        self.group, self.groups = os.getegid(), os.getgroups()

    def __enter__(self) -> str:
        if self.switch:
            os.initgroups(self.user.pw_name, self.user.pw_gid)
            os.setegid(self.user.pw_gid)
            os.seteuid(self.user.pw_uid)
        return self.user.pw_dir

    def __exit__(self, *_: object) -> None:
        if self.switch:
            os.seteuid(0)
            os.setegid(self.group)
            os.setgroups(self.groups)


def process_before_sudo() -> str:
    """The nearest ancestor that is the login user's own: sudo gives its command root's limits."""
    process = "self"
    while True:
        status = dict(line.partition(":")[::2] for line in (text("/proc/" + process + "/status") or "").splitlines())
        if "Uid" not in status:
            return "self"
        if status["Uid"].split()[1] == os.environ.get("SUDO_UID"):
            return process
        process = status["PPid"].strip()
