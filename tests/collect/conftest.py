from pathlib import Path

import pytest

from fabriccheck.collect import bundle
from tests.support.sshd import running_sshd


@pytest.fixture(scope="module", autouse=True)
def own_home(tmp_path_factory):
    """Keep the tests away from the real ~/.ssh, agent and ClusterShell set-up."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
        patch.setenv("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")
        patch.delenv("SSH_AUTH_SOCK", raising=False)
        yield home


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def trial(monkeypatch):
    """Send trial.py along with the probe."""
    files = [*bundle.probe_files(), ("fabriccheck.probe.trial", Path(__file__).with_name("trial.py"))]
    monkeypatch.setattr(bundle, "probe_files", lambda: files)
    bundle.bundle.cache_clear()
    yield
    bundle.bundle.cache_clear()
