"""A process that runs one command through ClusterShell.

Its stdin is a line that describes the batch, and then bytes for every node. Its stdout is lines of
`NODE-NUMBER KIND TEXT`, where the kind is stdout, stderr, status or flood.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from typing import Any

import msgspec
from ClusterShell.CLI.Config import ClushConfig
from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import NodeSet
from ClusterShell.Task import Task, task_self
from ClusterShell.Topology import TopologyParser

_LONGEST_LINE = 1 << 20


class Batch(msgspec.Struct, frozen=True):
    nodes: list[str]
    command: str
    ssh_options: str
    tree: bool  # through gateways


def load_topology() -> Any:
    path = next((path for path in reversed(Task.TOPOLOGY_CONFIGS) if os.path.exists(path)), None)
    return TopologyParser(path).tree(os.uname().nodename.partition(".")[0]) if path else None


class Relay(EventHandler):  # type: ignore[misc]
    def __init__(self, batch: Batch) -> None:
        self._numbers = {node: number for number, node in enumerate(batch.nodes)}
        self._task = task = task_self()
        _configure(task, batch)
        nodes = NodeSet.fromlist(batch.nodes)
        self._worker = task.shell(batch.command, nodes=nodes, handler=self, tree=batch.tree, stderr=True)

    def run(self) -> None:
        port = self._task.port(self, autoclose=True)
        threading.Thread(target=_pass_stdin, args=(port,), daemon=True).start()
        self._task.timer(0.2, self, interval=0.2, autoclose=True)
        self._task.resume()

    def ev_msg(self, port: Any, data: bytes) -> None:
        self._worker.write(data)

    def ev_read(self, worker: Any, node: str, stream: str, line: bytes) -> None:
        self._tell(node, stream, line)

    def ev_hup(self, worker: Any, node: str, status: int) -> None:
        self._tell(node, "status", b"%d" % status)

    def ev_timer(self, timer: Any) -> None:
        """ClusterShell would buffer a line that never ends until memory runs out."""
        for client in self._task._engine.clients():
            if client.key in self._numbers and any(len(s.rbuf) > _LONGEST_LINE for s in client.streams.values()):
                self._tell(client.key, "flood", b"")
                client.abort()

    def _tell(self, node: str, kind: str, text: bytes) -> None:
        if node in self._numbers:  # not a gateway's own
            sys.stdout.buffer.write(b"%d %s %s\n" % (self._numbers[node], kind.encode(), text))
            sys.stdout.buffer.flush()


def _configure(task: Any, batch: Batch) -> None:
    site = ClushConfig(_NoOptions())
    os.environ.setdefault("CLUSTERSHELL_GW_PYTHON_EXECUTABLE", "python3")
    task.set_default("auto_tree", True)
    task.set_default("stdout_msgtree", False)
    task.set_default("stderr_msgtree", False)
    task.set_info("fanout", len(batch.nodes))
    task.set_info("grooming_delay", 0.05)
    task.set_info("ssh_path", site.ssh_path)
    task.set_info("ssh_user", site.ssh_user)
    task.set_info("ssh_options", f"{batch.ssh_options} {site.ssh_options or ''}")


class _NoOptions:
    """clush's command line, with nothing given."""

    def __getattr__(self, name: str) -> object:
        return [] if name == "option" else None


def _pass_stdin(port: Any) -> None:
    for data in iter(sys.stdin.buffer.read1, b""):  # type: ignore[union-attr]
        port.msg_send(data)
    _end_group()


def _end_group() -> None:
    os.killpg(os.getpid(), signal.SIGTERM)


def main() -> None:
    try:
        Relay(msgspec.json.decode(sys.stdin.buffer.readline(), type=Batch)).run()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        _end_group()
