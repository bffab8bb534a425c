"""Which module may import which."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ABOVE_LEARNERS = ("explore_agents.runs", "explore_agents.cli")
LEARNERS = ("core", "networks", "replay", "ppo", "dqn_sil", "tabular", "bandits")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".") for alias in node.names)


@pytest.mark.parametrize(
    ("pattern", "forbidden"),
    [
        ("explore/**/*.py", ("explore_agents", "explore_envs")),
        ("envs/**/*.py", ("explore_agents", "explore.")),
        *(
            (f"agents/explore_agents/{name}.py", ABOVE_LEARNERS)
            for name in ("choice", "dqn", "maths", "migrations")
        ),
        *((f"agents/explore_agents/{folder}/**/*.py", ABOVE_LEARNERS) for folder in LEARNERS),
    ],
)
def test_imports_point_one_way(pattern, forbidden):
    paths = list(ROOT.glob(pattern))
    assert paths
    assert [(path.name, name) for path in paths for name in imports(path) if name.startswith(forbidden)] == []


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under TYPE_CHECKING count too."""
    files = {
        ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): path
        for top, package in [
            (ROOT, "explore"),
            (ROOT / "agents", "explore_agents"),
            (ROOT / "envs", "explore_envs"),
        ]
        for path in (top / package).rglob("*.py")
    }

    def module_of(name):
        return name if name in files or not name else module_of(name.rpartition(".")[0])

    graph = {module: {module_of(name) for name in imports(path)} - {""} for module, path in files.items()}
    assert "explore.core.bonus" in graph["explore.reward"]
    graphlib.TopologicalSorter(graph).prepare()  # raises with the cycle, if there is one
