"""Build the wheel, and train from it in a folder that is not the checkout."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = ("explore", "explore_agents", "explore_envs")
COMMANDS = (
    "train montezuma_ram --steps 200 --out planner",
    "train --env ALE/MontezumaRevenge-v5 --bonus cts --agent dqn-sil --steps 200 --out deep",
    "eval deep --episodes 1 --max-steps 20",
)

with tempfile.TemporaryDirectory() as folder:
    site = Path(folder, "site")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "-o", folder, Path(__file__).parents[1]], check=True
    )
    [wheel] = Path(folder).glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, wheel], check=True)
    outside = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    # The editable install would stand in for a package that the wheel lacks.
    assert all((site / package / "py.typed").exists() for package in PACKAGES)
    for command in COMMANDS:
        subprocess.run([site / "bin/explore", *command.split()], **outside)
