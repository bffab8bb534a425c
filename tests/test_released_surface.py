"""Every name, argument, flag, config key, tag and file of release 0.1 is still there, and works."""

import functools
import importlib
import inspect
import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import typer.main

import explore
from explore.bonuses.registry import BONUSES, known_options
from explore_agents import PPO, evaluate, tabular, train
from explore_agents.cli import app
from explore_agents.compat.settings import with_new_names
from explore_agents.runs.agents import AGENTS
from explore_agents.runs.config import RunConfig, load_config
from explore_agents.runs.sweeps.plan import SweepConfig
from tests import released

ROOT = Path(__file__).parents[1]
SURFACE = json.loads((ROOT / "tests/data/0.1.0-surface.json").read_text())


def lost_arguments(function, old):
    """Those of `old` that it takes neither by that name nor in that place."""
    parameters = inspect.signature(function).parameters
    own = [name for name in parameters if name not in ("self", "cls")]
    inner = [
        function,
        *(getattr(function, name) for name in ("__init__", "__new__") if inspect.isclass(function)),
    ]
    aliased = {name for each in inner for name in getattr(each, "old_keywords", ())}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if hasattr(function, "model_fields"):
        return [name for name in with_new_names(dict.fromkeys(old)) if name not in function.model_fields]
    return [
        name
        for place, name in enumerate(old)
        if name not in aliased
        and not (name in own and (parameters[name].kind.name == "KEYWORD_ONLY" or own.index(name) == place))
        and not (takes_any and name not in own)
    ]


@pytest.mark.parametrize("name", SURFACE["modules"])
def test_a_module_has_its_names_and_they_take_their_arguments(name):
    module, lost = importlib.import_module(name), []
    for path, arguments in SURFACE["modules"][name].items():
        try:
            found = functools.reduce(getattr, path.split("."), module)
        except AttributeError:
            lost.append(path)
        else:
            lost += [
                f"{path}({argument})" for argument in (lost_arguments(found, arguments) if arguments else ())
            ]
    assert lost == []


def test_options_config_keys_flags_tags_and_files():
    for name, options in SURFACE["bonus options"].items():
        assert {key: known_options(name)[key] for key in options} == options
    for name, options in SURFACE["agent options"].items():
        assert (
            with_new_names(dict.fromkeys(options)).keys() <= AGENTS[name].settings_class.model_fields.keys()
        )
    assert set(SURFACE["config keys"]) <= RunConfig.model_fields.keys()
    assert set(SURFACE["sweep keys"]) <= SweepConfig.model_fields.keys()
    commands = typer.main.get_command(app).commands
    for name, flags in SURFACE["flags"].items():
        assert set(flags) <= {flag for parameter in commands[name].params for flag in parameter.opts}
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("[ea]*/**/*.py"))
    assert [tag for tag in SURFACE["tags"] if f'"{tag}"' not in source] == []
    assert [file for file in SURFACE["files"] if not (ROOT / file).is_file()] == []


def test_an_old_module_is_the_new_one_so_pickles_open():
    assert pickle.loads(b"cexplore.bonus\nBonus\n.") is explore.Bonus
    assert explore.registry.BONUSES is BONUSES


def test_old_settings_set_the_new_ones():
    env = gymnasium.make("explore/RiverSwim-v0")
    agent = tabular.MBIEEB(env, long_odds=0.25, fatal_tries=2, borrow=7, dither=0.5, caution=0.125)
    rule, settings = agent.planners[0].rule, agent.settings
    assert (rule.rare_outcome_threshold, rule.min_terminal_visits) == (0.25, 2)
    assert (settings.prior_count, settings.eval_temperature, settings.eval_pessimism) == (7, 0.5, 0.125)
    assert (settings.borrow, rule.long_odds) == (7, 0.25)
    config = {"env": "CartPole-v1", "agent_options": {"extrinsic_coef": 2}}
    assert load_config(config, {"agent_options.task_weight": 3}).agent_options == {"extrinsic_coef": 3}


def test_a_wrapper_takes_task_weight_and_has_its_payer():
    env = explore.wrap(gymnasium.make("CartPole-v1"), "count", beta=1, task_weight=0.5)
    env.reset(seed=0)
    assert env.step(0)[1] == 1.5
    env.task_weight = 2
    assert env.step(0)[1] == 3
    assert (env.payer.steps, env.payer.curves) == (2, env.intrinsic.logger)


def test_a_subclass_may_override_gauges_and_call_super_by_either_name():
    class Old(explore.Count):
        def gauges(self):
            return super().gauges() | {"old": 1}

    class New(Old):
        def metrics(self):
            return super().metrics() | {"new": 2}

    bonus = New(released.space_of("discrete"), released.ACTIONS)
    assert bonus.metrics() == bonus.gauges()
    assert bonus.metrics().keys() >= {"coverage/keys", "old", "new"}


def test_a_bonus_on_an_old_base_class_keeps_the_laws():
    from explore.bonuses.counting import KeyCountBonus

    class Parity(KeyCountBonus):
        def state_keys(self, obs):
            return (np.asarray(obs) % 2).astype(np.uint8)[:, None]

    bonus = Parity(released.space_of("discrete"), released.ACTIONS)
    explore.check_bonus(bonus, new_process=False)
    bonus.observe(explore.Transitions(*np.array([[[0, 0, 0]], [[0, 0, 0]], [[1, 3, 2]]])))
    assert bonus.pseudo_count(np.array([5, 4])).tolist() == [2, 1]
    assert isinstance(explore.Count(released.space_of("discrete"), released.ACTIONS), KeyCountBonus)


class AlwaysLeft(PPO):
    def choose(self, obs, random):
        return 0 * super().choose(obs, random)


def test_an_agent_that_overrides_choose_predicts_and_is_evaluated_by_it(tmp_path):
    agent = AlwaysLeft(gymnasium.make("CartPole-v1"))
    assert not agent.predict(np.zeros((50, 4), np.float32), deterministic=False).any()
    train(env="CartPole-v1", agent=AlwaysLeft, steps=16, out=tmp_path)
    assert max(evaluate(tmp_path, 20)["returns"]) <= 11
