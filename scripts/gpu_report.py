"""Try the CUDA code, and write what happened to one report. Each stage is stopped in under ten minutes."""

import argparse
import contextlib
import importlib.util
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

ROOT = Path(__file__).parents[1]
PYTEST = "-m pytest -q --tb=short" + (" -n 4" if importlib.util.find_spec("xdist") else "")
TRAIN = "-m explore_agents train --env ALE/MontezumaRevenge-v5 --device cuda --steps 20000"
STAGES = {
    "tests": ("Device tests", f"{PYTEST} tests/test_gpu.py", 360),
    "envs": ("Envs on the device", f"{PYTEST} tests/test_device_steps.py", 300),
    "agreement": ("Agreement with the CPU", "scripts/compare_devices.py", 300),
    "dqn-sil": ("DQN-SIL with CTS", f"{TRAIN} --agent dqn-sil --bonus cts --out {{scratch}}/sil", 180),
    "ppo": ("PPO with RND", f"{TRAIN} --agent ppo --bonus rnd --out {{scratch}}/ppo", 180),
    "speed": ("Speed", "scripts/benchmark.py --gpu --repeats 2", 540),
}


def run_stage(arguments, log, seconds):
    """Returns the verdict, and leaves none of the stage's processes running."""
    stage = psutil.Popen([sys.executable, "-u", *arguments], cwd=ROOT, stdout=log, stderr=subprocess.STDOUT)
    deadline, workers = time.monotonic() + seconds, set()
    try:
        while (status := stage.poll()) is None:
            workers.update(stage.children(recursive=True))  # they cannot be traced once the stage has died
            if time.monotonic() > deadline:
                return "stopped"
            time.sleep(0.25)
        return f"failed with status {status}" if status else "passed"
    except KeyboardInterrupt:
        return "interrupted"
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            workers.update(stage.children(recursive=True))
        for process in (stage, *workers):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs([stage, *workers], 5)  # a process holds the GPU until it has gone


def run_stages(stages, report, heading):
    """Each stage has its own process, since a CUDA error spoils the one that it happens in. Returns the failures."""
    sections, failures = [f"# {heading}"], 0
    report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for title, command, seconds in stages:
            arguments, start = (
                [word.format(scratch=scratch) for word in shlex.split(command)],
                time.monotonic(),
            )
            with (log := Path(scratch, "log")).open("w") as file:
                verdict = run_stage(arguments, file, seconds)
            failures += verdict != "passed"
            outcome = f"{title}: {verdict} after {time.monotonic() - start:.0f} s"
            sections.append(f"## {outcome}\n\n````\n{log.read_text('utf-8', 'replace')[-100_000:]}\n````")
            report.write_text("\n\n".join(sections) + "\n", "utf-8")
            print(outcome, flush=True)
            if verdict == "interrupted":
                break
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="run in the order given")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="the folder for gpu-report.md")
    parser.add_argument("--rehearse", action="store_true", help="with no GPU, run the tests on the stand-in")
    args = parser.parse_args()
    if not torch.cuda.is_available() and not args.rehearse:
        sys.exit("torch sees no GPU.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # how a scheduler ends a job
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "A rehearsal with no GPU"
    heading = f"{device}, torch {torch.__version__}, Python {sys.version.split()[0]}"
    failures = run_stages([STAGES[name] for name in args.stages], path := args.out / "gpu-report.md", heading)
    print(f"The report is {path}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
