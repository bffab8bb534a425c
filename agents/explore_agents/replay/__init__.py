"""Replay for the off-policy agents: frames stored once, steps linked into episodes, and priorities."""
