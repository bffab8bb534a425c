"""Envs that go wrong on cue. A sweep's processes import this, so it stays light."""

import os
import signal
from pathlib import Path

import gymnasium
import psutil

import explore_envs  # noqa: F401


class Mishap(gymnasium.Wrapper):
    """Deep Sea 3 that, at its 300th step, raises or kills a process. A file named `once` says that it has."""

    def __init__(self, kind="none", once=None):
        super().__init__(gymnasium.make("explore/DeepSea-v0", size=3))
        self.kind, self.once, self.steps = kind, once, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 300 and self.kind != "none" and not (self.once and Path(self.once).exists()):
            if self.once:
                Path(self.once).touch()
            if self.kind == "raises":
                raise RuntimeError("the simulator broke\nsee its manual")
            os.kill(
                psutil.Process().ppid() if self.kind == "kills its parent" else os.getpid(), signal.SIGKILL
            )
        return super().step(action)


def too_large():
    return bytearray(2**60)
