"""The `__main__.py` of the zip that gpu_pack.py writes. It runs gpu_report.py from a temporary folder."""

import importlib.util
import os
import runpy
import sys
import tempfile
import zipfile
from pathlib import Path

# The node's builds of these suit its CUDA and each other. Other wheels come first, as its copies may be too old.
PREFER_THE_NODES = ("torch", "triton", "numpy", "numba", "llvmlite")

with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)
    zipfile.ZipFile(Path(__file__).parent).extractall(root)
    packed, here = (root / "wheels/python-version").read_text(), "{}.{}".format(*sys.version_info)
    if packed.split(".")[:2] != here.split("."):
        sys.exit(f"This pack is for Python {packed}. Make one with --python {here}.")
    for wheel in root.glob("wheels/*.whl"):
        name = wheel.name.split("-")[0]
        if not (name in PREFER_THE_NODES and importlib.util.find_spec(name)):
            zipfile.ZipFile(wheel).extractall(root / "site")
    paths = [str(root / part) for part in ("", "agents", "envs", "site")]
    sys.path[:1] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    runpy.run_path(str(root / "scripts/gpu_report.py"), run_name="__main__")
