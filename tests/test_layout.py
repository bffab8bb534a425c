"""Which package may import which."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ABOVE_LEARNERS = ("explore_agents.runs", "explore_agents.cli")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".") for alias in node.names)


@pytest.mark.parametrize(
    ("pattern", "forbidden"),
    [
        ("explore/**/*.py", ("explore_agents", "explore_envs")),
        ("envs/**/*.py", ("explore_agents", "explore.")),
        ("agents/explore_agents/[!_]*.py", ABOVE_LEARNERS),
        ("agents/explore_agents/ppo/*.py", ABOVE_LEARNERS),
        ("agents/explore_agents/dqn/*.py", ABOVE_LEARNERS),
        ("agents/explore_agents/dqn_sil/*.py", ABOVE_LEARNERS),
        ("agents/explore_agents/replay/*.py", ABOVE_LEARNERS),
        ("agents/explore_agents/tabular/*.py", ABOVE_LEARNERS),
        ("agents/explore_agents/bandits/*.py", ABOVE_LEARNERS),
    ],
)
def test_imports_point_one_way(pattern, forbidden):
    paths = list(ROOT.glob(pattern))
    assert paths
    assert [(path.name, name) for path in paths for name in imports(path) if name.startswith(forbidden)] == []
