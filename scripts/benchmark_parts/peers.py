"""Other libraries, installed for comparison into a folder of the benchmarks' own."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".benchmark"


def install_peer(package: str, *requirements: str) -> None:
    """Without dependencies, since a peer's pins may be old. Our own environment comes first on the path."""
    if not (FOLDER / package).exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(FOLDER)]
        subprocess.run([*pip, *requirements], check=True)
    sys.path.append(str(FOLDER))
