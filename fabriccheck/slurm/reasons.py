"""The one line that says why a node was drained."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fabriccheck.checks.findings import Finding
from fabriccheck.text import listed

OURS = "fabriccheck: "
_WORDS = {
    "port.down": "{} down",
    "port.missing": "{} missing",
    "port.rate": "{} slow",
    "port.errors": "{} counts errors",
    "gpu.missing": "GPU {} missing",
    "gid.missing": "{} has no routable GID",
    "pcie.acs": "ACS on at {}",
}


def reason_for(findings: Sequence[Finding]) -> str:
    """Such as `fabriccheck: mlx5_4 down (port.down)`. NHC hands it to a shell, so only plain characters stay."""
    first = findings[0]
    places = [place.removesuffix(":1") for places in first.where.values() for place in places]
    unnamed = {"port.missing": "fabric port missing", "gpu.missing": "GPU missing"}.get(first.check, first.summary)
    what = _WORDS.get(first.check, "fault on {}").format(listed(places, 3)) if places else unnamed
    checks = ", ".join(dict.fromkeys(finding.check for finding in findings))
    return f"{OURS}{re.sub(r'[^A-Za-z0-9 ._:,/+-]', '_', what)[:120]} ({checks})"


def checks_in(reason: str) -> list[str]:
    """Empty unless the Reason is wholly ours: one that an admin has added to is the admin's."""
    found = re.fullmatch(rf"{OURS}[^()]* \(([a-z., -]+)\)", reason)
    return found[1].split(", ") if found else []
