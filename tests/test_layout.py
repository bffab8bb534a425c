"""Which package may import which, and how deep a bonus's classes go."""

import ast
from pathlib import Path

import pytest

import explore
from explore.bonuses.registry import BONUSES

ROOT = Path(__file__).parents[1]
ABOVE_LEARNERS = ("explore_agents.runs", "explore_agents.cli")
LEARNERS = ("core", "networks", "replay", "ppo", "dqn", "dqn_sil", "tabular", "bandits")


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
        *((f"agents/explore_agents/{folder}/**/*.py", ABOVE_LEARNERS) for folder in LEARNERS),
    ],
)
def test_imports_point_one_way(pattern, forbidden):
    paths = list(ROOT.glob(pattern))
    assert paths
    assert [(path.name, name) for path in paths for name in imports(path) if name.startswith(forbidden)] == []


def test_a_bonus_is_at_most_three_classes_deep():
    built_in = [cls for cls in BONUSES.values() if cls.__module__.startswith("explore.")]
    depths = {cls: sum(issubclass(base, explore.Bonus) for base in cls.__mro__) for cls in built_in}
    assert max(depths.values()) == 3, depths
