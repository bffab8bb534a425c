"""The work that scripts/benchmark.py times."""
