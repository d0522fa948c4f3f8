"""Running the command as a user would."""

import os
import subprocess
import sys


def fabriccheck(*words, env=None, **options):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "SLURM", "COLUMNS"))}
    clean.pop("FABRICCHECK_DEBUG", None)
    command = [sys.executable, "-m", "fabriccheck", *map(str, words)]
    return subprocess.run(command, env=clean | (env or {}), **{"capture_output": True, "text": True, **options})
