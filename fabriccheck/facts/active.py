"""What `--active` measured."""

from __future__ import annotations

from fabriccheck.facts.record import Record


class ActiveResults(Record, frozen=True):
    """One node's part in an active test."""
