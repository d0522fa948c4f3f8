"""A real sshd on loopback. It needs no root, and logs in the user who runs the tests."""

import os
import pwd
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from fabriccheck.collect.hosts import Host, SshSettings

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/sbin")
USER = pwd.getpwuid(os.getuid()).pw_name
PATH = "/usr/bin:/bin"


def make_key(path, kind="ed25519", passphrase=""):
    size = ["-b", "2048"] if kind == "rsa" else []
    subprocess.run(["ssh-keygen", "-q", "-t", kind, *size, "-N", passphrase, "-f", path], check=True)
    return Path(path)


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


class Sshd:
    """Its folder holds `key`, `host_key`, `known_hosts`, an empty `config`, and `home`, the sessions' HOME."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.home.mkdir(parents=True)
        self.key, self.host_key = make_key(self.folder / "key"), make_key(self.folder / "host_key")
        self.known_hosts, self.config, self.log = (self.folder / name for name in ("known_hosts", "config", "log"))
        self.config.touch()
        self.port = None

    def host(self, name="node", **changes):
        """Any number of hosts can point at the one server."""
        files = {"key": str(self.key), "known_hosts": str(self.known_hosts), "config": str(self.config)}
        return Host(name, "127.0.0.1", SshSettings(**{"user": USER, "port": self.port, **files, **changes}))

    def inventory(self, *names):
        """Write an inventory file of these hosts, and give its path."""
        settings = f"user: {USER}, port: {self.port}, key: {self.key}, known_hosts: {self.known_hosts}"
        hosts = "".join(f"  - {{name: {name}, address: 127.0.0.1}}\n" for name in names)
        path = self.folder / "hosts.yaml"
        path.write_text(f"ssh: {{{settings}, config: {self.config}}}\nhosts:\n{hosts}")
        return path

    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def start(self, settings, path):
        defaults = [
            "ListenAddress 127.0.0.1",
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.key}.pub",
            f"SetEnv HOME={self.home} PATH={path}",
            *("PermitRootLogin yes", "StrictModes no", "UsePAM no", "PidFile none", "PermitUserRC no"),
            *("PasswordAuthentication no", "KbdInteractiveAuthentication no", "MaxStartups 2000"),
        ]
        if subprocess.run([SSHD, "-G", "-f", os.devnull, "-o", "PerSourcePenalties=no"], capture_output=True).stdout:
            defaults.append("PerSourcePenalties no")
        (self.folder / "sshd_config").write_text("\n".join([*settings, *defaults]) + "\n")
        for _ in range(5):  # another process may take the port first
            self.port = free_port()
            self.log.write_text("")
            words = [SSHD, "-D", "-f", self.folder / "sshd_config", "-p", str(self.port), "-E", self.log]
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL)
            while process.poll() is None:
                if "Server listening" in self.log.read_text():
                    self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {public_key(self.host_key)}\n")
                    return process
                time.sleep(0.01)
        raise RuntimeError(f"sshd did not start: {self.log.read_text()}")


@contextmanager
def running_sshd(folder, *settings, path=PATH):
    """`settings` are lines of sshd_config, and `path` is the sessions' PATH."""
    if not SSHD:
        pytest.skip("needs openssh-server")
    if Path(pwd.getpwnam(USER).pw_shell).name in ("nologin", "false"):
        pytest.skip("needs a user who may log in")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # root's sshd confines its network side there
    server = Sshd(folder)
    process = server.start(settings, path)
    try:
        yield server
    finally:
        process.terminate()
        process.wait()
