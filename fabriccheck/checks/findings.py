"""What the checks say, as users and scripts get it."""

from __future__ import annotations

from typing import Literal

import msgspec

Severity = Literal["error", "warning", "info"]
Remedy = Literal["settings", "node", "fabric"]
RANK: dict[Severity, int] = {"info": 0, "warning": 1, "error": 2}
NO_SETTING = "No setting mends this."


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    check: str
    severity: Severity
    remedy: Remedy
    nodes: list[str]
    where: dict[str, list[str]]  # node -> ports ("mlx5_0:1"), PCI addresses, interfaces or files
    releases: str | None = None  # set where only some of the judged NCCL releases have the fault
    summary: str
    evidence: list[str]
    fix: str
    group: str | None = None

    @property
    def mended_by_settings(self) -> bool:
        return self.remedy == "settings" and not self.fix.startswith(NO_SETTING)

    @property
    def needs_an_admin(self) -> bool:
        return self.severity == "error" and not self.mended_by_settings


class WaivedFinding(Finding, frozen=True, kw_only=True):
    reason: str
    expires: str


class Unchecked(msgspec.Struct, frozen=True):
    check: str
    nodes: list[str]
    reason: str
    fix: str
