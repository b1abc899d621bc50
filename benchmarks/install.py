"""Install the last commit outside the checkout, and time the demo with nothing compiled yet.

    python -m benchmarks.install [PYTHON ...]

Each Python gets a new virtual environment, and installs from a git URL and then from a wheel.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import header, machine, row

URL = f"git+{Path(__file__).resolve().parents[1].as_uri()}"
VERSIONS = "import sys, zarr; print(sys.version.split()[0], zarr.__version__)"


def check(python, folder):
    def run(*command, **variables):
        options = {"cwd": folder, "env": os.environ | variables, "text": True}
        done = subprocess.run(command, capture_output=True, **options)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
        return done.stdout

    run(python, "-m", "venv", "env")
    programs = folder / "env/bin"
    run(programs / "pip", "wheel", "--no-deps", URL)
    for kind, source in {"git URL": URL, "wheel": next(folder.glob("*.whl"))}.items():
        run(programs / "pip", "install", source)
        start = time.perf_counter()
        printed = run(programs / "dkt", "demo", NUMBA_CACHE_DIR=str(folder / kind))
        seconds = time.perf_counter() - start
        assert " differ " in printed, printed
        versions = run(programs / "python", "-c", VERSIONS).split()
        row(*versions, kind, f"{seconds:.0f}", printed.splitlines()[-1])
        run(programs / "pip", "uninstall", "--yes", "dask-kernel-tests")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pythons", nargs="*", default=[sys.executable])
    pythons = parser.parse_args().pythons
    print(machine())
    header("Python", "zarr", "Installed from", "Whole demo, s", "Its last line")
    for python in pythons:
        with tempfile.TemporaryDirectory() as folder:
            check(python, Path(folder))
