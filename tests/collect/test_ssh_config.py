"""Our reader of ssh_config, against `ssh -G`."""

import subprocess

import pytest

from fabriccheck.collect.ssh.config import SshConfig
from fabriccheck.errors import InputError

CONFIG = """
# a comment
Host gpu01 gpu02   # the first two
    HostName=%h.Cluster
    User "first user"
    IdentityFile "/keys/with space"
Host gpu* !gpu02
\tPort = 2200
    Include {folder}/extra*
    IdentityFile /keys/gpu#1
Host behind
    ProxyCommand nc %h %p # kept
    ProxyJump ignored
Match host *.cluster !user nobody
    HostKeyAlias by-hostname
Match originalhost gpu03,login user second
    IdentitiesOnly yes
Match final host gpu01.cluster
    CertificateFile /keys/final
Match final all
    Ciphers aes256-ctr
Host *
    user fallback
    port 22
    ProxyJump gate
    IdentityFile /keys/all
"""
EXTRA = "User second\nHost gpu03 login\n  HostName 127.0.0.3\n"


@pytest.mark.parametrize("host", ["gpu01", "gpu02", "gpu03", "login", "behind"])
def test_it_agrees_with_openssh(tmp_path, host):
    (path := tmp_path / "config").write_text(CONFIG.format(folder=tmp_path))
    (tmp_path / "extra.conf").write_text(EXTRA)
    theirs = {}
    for line in subprocess.check_output(["ssh", "-TG", "-F", path, host], text=True).splitlines():
        keyword, _, value = line.partition(" ")
        theirs[keyword] = (*theirs.get(keyword, ()), value)
    ours = {"identitiesonly": ("no",), **SshConfig(str(path)).lookup(host, {}).values}
    compared = ["hostname", "user", "port", "identityfile", "certificatefile", "identitiesonly", "hostkeyalias"]
    for keyword in [*compared, "proxyjump", "proxycommand"]:
        assert ours.get(keyword) == theirs.get(keyword), keyword


def test_a_match_that_changes_nothing_here_need_not_be_judged(tmp_path):
    (path := tmp_path / "config").write_text("User me\nMatch exec anything\nUser other\nForwardX11 yes\n")
    assert SshConfig(str(path)).lookup("a", {}).undecided is None


@pytest.mark.parametrize("line", ['User "unclosed', "Port many", "Include {path}"])
def test_a_broken_line_is_named(tmp_path, line):
    (path := tmp_path / "config").write_text("\n" + line.format(path=path))
    with pytest.raises(InputError, match="config, line 2"):
        SshConfig(str(path))
