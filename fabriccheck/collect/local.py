"""The local transport: this machine."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

import msgspec

from fabriccheck.collect.bundle import launch_words
from fabriccheck.collect.hosts import Host
from fabriccheck.collect.link import Link
from fabriccheck.collect.processes import ProcessTransport
from fabriccheck.collect.transport import Stream


class LocalTransport(ProcessTransport):
    own_env = True
    own_session = False  # sudo remembers a password by terminal

    def prepare(self, hosts: Sequence[Host]) -> None:
        super().prepare(hosts)
        self.in_job = "SLURM_PROCID" in os.environ
        python = self.options.python or (None if self.options.sudo else sys.executable)
        self._words = launch_words(msgspec.structs.replace(self.options, python=python))

    def open(self, links: Sequence[Link]) -> Stream:
        return self.spawn(self._words, links[0])
