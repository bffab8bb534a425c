"""Build the wheel, and run commands and the examples that need extras from it, in a folder that is not the checkout."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = ("explore", "explore_agents", "explore_envs")
COMMANDS = (
    "train montezuma_ram --steps 200 --out planner",
    "train --env ALE/MontezumaRevenge-v5 --bonus cts --agent dqn-sil --steps 200 --out deep",
    "eval deep --episodes 1 --max-steps 20",
    "train --env gymnasium:make_vec --set env_options.id=CartPole-v1 --steps 200 --out batched",
)
PAGES = ("tracking", "pretraining", "export")
ROOT = Path(__file__).parents[1]
NO_REPORTING = {
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "SDL_VIDEODRIVER": "dummy",
}

with tempfile.TemporaryDirectory() as folder:
    site = Path(folder, "site")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    [wheel] = Path(folder).glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, wheel], check=True)
    outside = {"cwd": folder, "env": os.environ | NO_REPORTING | {"PYTHONPATH": str(site)}, "check": True}
    # The editable install would stand in for a package that the wheel lacks.
    assert all((site / package / "py.typed").exists() for package in PACKAGES)
    for command in COMMANDS:
        subprocess.run([site / "bin/explore", *command.split()], **outside)
    texts = "".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in PAGES)
    examples = re.findall(r"^```python\n(.*?)^```", texts, re.DOTALL | re.MULTILINE)
    subprocess.run([sys.executable, "-c", "\n".join(examples)], **outside)
    [record] = Path(folder).glob("wandb/offline-run-*/*.wandb")
    assert b"episode/return" in record.read_bytes(), "Weights & Biases got no curves"
