"""Names that have moved to `explore_agents.replay`."""

from explore_agents.replay.formats import PackedFormat, WholeFormat
from explore_agents.replay.frames import FrameStore, Stacks

__all__ = ["FrameStore", "PackedFormat", "Stacks", "WholeFormat"]
