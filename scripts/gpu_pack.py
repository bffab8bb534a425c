"""Pack the project, with the wheels that a CUDA torch image lacks, for a Linux node with no network.

There, `python explore-gpu.zip` takes the options of scripts/gpu_report.py.
"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
LACKING = ("ale-py", "gymnasium", "pydantic")
LEFT_OUT = ("docs/images", "tests/data")
MAX_MIB = 64


def download(packages, python, machine, folder):
    """Returns their wheels and their dependencies', less numpy, which comes with every torch image."""
    tags = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(17, 29))]  # pip matches each exactly
    target = [f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in tags)]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", folder]
    subprocess.run([*pip, *target, *packages], check=True)
    return [wheel for wheel in sorted(Path(folder).glob("*.whl")) if not wheel.name.startswith("numpy-")]


def write_pack(path, wheels, python):
    git = ["git", "ls-files", "-z", "--", *(f":!{folder}" for folder in LEFT_OUT)]
    tracked = subprocess.check_output(git, cwd=ROOT, encoding="utf-8").split("\0")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as pack:
        pack.write(ROOT / "scripts/gpu_launcher.py", "__main__.py")
        pack.writestr("wheels/python-version", python)
        for wheel in wheels:
            pack.write(wheel, f"wheels/{wheel.name}")
        for name in tracked:
            if (ROOT / name).is_file():  # git also lists files that were deleted since the last commit
                pack.write(ROOT / name, name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", metavar="X.Y", help="the node's version (default: 3.12)")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"], help="the node's CPU")
    parser.add_argument("--add", nargs="+", default=[], metavar="PACKAGE", help="others that the node lacks")
    parser.add_argument("--out", type=Path, default=ROOT / "dist/explore-gpu.zip")
    args = parser.parse_args()
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    packages = [need for need in needs if need.startswith(LACKING)] + args.add
    with tempfile.TemporaryDirectory() as folder:
        wheels = download(packages, args.python, args.machine, folder)
        write_pack(args.out, wheels, args.python)
    size = args.out.stat().st_size / 2**20
    print(*(wheel.name for wheel in wheels), f"{args.out} takes {size:.1f} MiB.", sep="\n")
    if size >= MAX_MIB:
        sys.exit(f"That is over {MAX_MIB} MiB. Add fewer packages, unless the node takes larger files.")


if __name__ == "__main__":
    main()
