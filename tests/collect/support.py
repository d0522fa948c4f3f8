import os
import socket
import threading
from contextlib import contextmanager, suppress

from fabriccheck.collect.fanout import Fleet
from fabriccheck.collect.hosts import Host, Inventory
from fabriccheck.collect.options import CollectOptions

SSH_TRANSPORTS = ["paramiko", "ssh", "clustershell"]
QUICK = ("verbs", "qos", "counters", "network")


def fleet_of(hosts, extra_request=None, **options):
    hosts = [Host(host) if isinstance(host, str) else host for host in hosts]
    return Fleet(Inventory(hosts), CollectOptions(**{"timeout": 60, "skip": QUICK, **options}), extra_request)


def survey(hosts, extra_request=None, **options):
    with fleet_of(hosts, extra_request, **options) as fleet:
        return fleet.survey()


def visit(host, **options):
    return survey([host], **options)[0]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@contextmanager
def tcp_server(handle):
    """Yield a loopback port on which `handle` gets each connection, in a thread."""

    def serve(connection):
        with connection, suppress(OSError):
            handle(connection)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def stay_silent(connection):
    while connection.recv(4096):
        pass


@contextmanager
def black_hole():
    """Yield a loopback port whose backlog is full, so that a connection gets no answer at all."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, socket.socket() as filler:
        filler.connect(listener.getsockname())
        yield listener.getsockname()[1]


@contextmanager
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def path_without(folder, *programs):
    """Fill a folder with the few programs that a login needs, and give it as a PATH."""
    folder.mkdir()
    for name in {"env", "grep", "id", "python3"} - set(programs):
        os.symlink(f"/usr/bin/{name}", folder / name)
    return folder
