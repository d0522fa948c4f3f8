import os
import shutil

import pytest

from tests.lab.guests import started

PROGRAMS = ("qemu-system-x86_64", "mmdebstrap", "cpio", "depmod", "mke2fs", "ssh", "ip", "tc", "nsenter", "setpriv")


@pytest.fixture(scope="session")
def guests(tmp_path_factory):
    if missing := [name for name in PROGRAMS if not shutil.which(name)] + ["root"] * (os.geteuid() != 0):
        pytest.skip(f"needs {', '.join(missing)}")
    with started(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(guests):
    guests.repair()
    return guests
