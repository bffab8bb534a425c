"""Atari set-up and hard-exploration tasks. Importing this registers the `explore/` ids and ale-py's."""

import gymnasium

from explore_envs.atari import AtariProtocol, is_atari, make_atari

__all__ = ["AtariProtocol", "is_atari", "make_atari"]

gymnasium.register("explore/DeepSea-v0", "explore_envs.deep_sea:DeepSea")
