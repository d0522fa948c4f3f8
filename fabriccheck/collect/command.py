"""The command transport: any program that runs a command somewhere and passes stdin on."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from fabriccheck.collect.bundle import launch_line
from fabriccheck.collect.hosts import Host
from fabriccheck.collect.link import Link
from fabriccheck.collect.processes import ProcessTransport, require_program
from fabriccheck.collect.transport import Stream, destination
from fabriccheck.errors import InputError

_EXAMPLE = "--command 'kubectl exec -i {host} --'"
_CONTAINER_TOOLS = {"kubectl", "oc", "docker", "podman", "nerdctl", "crictl"}


class CommandTransport(ProcessTransport):
    launch_fix = "Check that the --command template works with `/bin/sh` after it, and passes stdin on (-i)."

    def prepare(self, hosts: Sequence[Host]) -> None:
        super().prepare(hosts)
        template = self.options.command or ""
        try:
            self._words = [*shlex.split(template), *self.options.transport_args]
        except ValueError as error:
            raise InputError(f"cannot read the command template {template!r}: {error}. Close its quotes.") from error
        if not any("{host}" in word for word in self._words[1:]):
            raise InputError(f"the command transport needs a program and {{host}} in its template, as in {_EXAMPLE}.")
        require_program(self._words[0], "Install it, or correct the command template.")
        self.in_job = self.own_env = any(os.path.basename(word) in _CONTAINER_TOOLS for word in self._words)
        self._script = launch_line(self.options).encode() + b"\n"

    def open(self, links: Sequence[Link]) -> Stream:
        name = destination(links[0].host)
        # kubectl keeps arguments apart, and ssh or tsh joins them for a shell. One word means the same to both.
        shell = self.spawn([*(word.replace("{host}", name) for word in self._words), "/bin/sh"], links[0])
        shell.send(self._script)
        return shell
