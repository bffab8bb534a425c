"""Try the CUDA code, and write what happened to one report. The time limits add up to under ten minutes."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

TRAIN = "-m explore_agents train --env ALE/MontezumaRevenge-v5 --device cuda --steps 20000"
STAGES = (
    ("Device tests", "-m pytest -q tests/test_gpu.py", 110),
    ("Envs on the device", "-m pytest -q tests/test_device_steps.py", 80),
    ("Agreement with the CPU", "scripts/compare_devices.py", 100),
    ("Speed", "scripts/benchmark.py --gpu --repeats 2", 200),
    ("DQN-SIL with CTS", f"{TRAIN} --agent dqn-sil --bonus cts --out {{scratch}}/sil", 50),
    ("PPO with RND", f"{TRAIN} --agent ppo --bonus rnd --out {{scratch}}/ppo", 50),
)


def run_stages(stages, report, heading):
    """Each stage has its own process, since a CUDA error spoils the one that it happens in. Returns the failures."""
    sections, failures = [f"# {heading}"], 0
    report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for title, command, seconds in stages:
            arguments = [word.format(scratch=scratch) for word in shlex.split(command)]
            with (log := Path(scratch, "log")).open("w") as file:
                try:
                    status = subprocess.call(
                        [sys.executable, *arguments], stdout=file, stderr=file, timeout=seconds
                    )
                    verdict = f"failed with status {status}" if status else "passed"
                except subprocess.TimeoutExpired:
                    verdict = f"stopped after {seconds} s"
            failures += verdict != "passed"
            print(f"{title}: {verdict}", flush=True)
            sections.append(f"## {title}: {verdict}\n\n````\n{log.read_text('utf-8')[-20_000:]}\n````")
            report.write_text("\n\n".join(sections) + "\n", "utf-8")
    return failures


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    path = Path("runs/gpu-report.md")
    failed = run_stages(STAGES, path, f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"The report is {path}")
    sys.exit(failed > 0)
