"""What every agent is built on: its env, its settings, its policy and its checkpoint."""
