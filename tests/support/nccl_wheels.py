"""NVIDIA's own builds of NCCL, downloaded once and kept in the user's cache."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PACKAGE = "nvidia-nccl-cu12"
LIBRARY = "libnccl.so.2"


def libnccl(version: str) -> Path:
    """The library of that release, alone in its folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fabriccheck"
    library = cache / f"nccl-{version}" / LIBRARY
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with open(cache / f"nccl-{version}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                _download(version, library, cache)
    return library


def _download(version, library, cache):
    with tempfile.TemporaryDirectory(dir=cache, prefix="download-") as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
        subprocess.run([*pip, "--no-deps", "--only-binary=:all:", "-d", folder, f"{PACKAGE}=={version}"], check=True)
        draft = Path(folder) / LIBRARY
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            member = next(name for name in wheel.namelist() if name.endswith(f"/{LIBRARY}"))
            with wheel.open(member) as packed, draft.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked, 1 << 20)
        draft.replace(library)
