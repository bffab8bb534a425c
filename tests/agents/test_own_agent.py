"""An agent of one's own, in runs and evaluations."""

import numpy as np
import pytest

from explore import InputError
from explore_agents import Agent, AgentSettings, evaluate, load_policy, train
from tests.helpers import read_curves


class Favourite:
    def __init__(self, totals):
        self.totals = totals

    def act(self, obs, state, *, first, score=None, rng=None):
        return np.full(len(obs), self.totals.argmax()), None


class TallySettings(AgentSettings):
    start: float = 0.0


class Tally(Agent):
    """Acts at random, and comes to favour the action that earned most."""

    stateful = ("totals",)
    settings_class = TallySettings
    default_envs = 2

    def build(self):
        self.totals = np.full(self.discrete_actions()[0], self.settings.start)

    def advance(self, until):
        action = self.random.integers(len(self.totals), size=self.env.num_envs)
        step = self.step_envs(action)
        np.add.at(self.totals, action, step.extrinsic_reward + self.intrinsic_reward(step.transitions)[0])

    def get_policy(self):
        return Favourite(self.totals)


class Unfinished(Agent):
    def build(self):
        pass


RUN = {"env": "tests.helpers:Idle", "agent": f"{__name__}:Tally", "steps": 40}


def test_it_trains_with_a_bonus_resumes_and_acts(tmp_path):
    bonus = {"bonus": "tests.helpers:RewardsPositiveAction", "beta": 1}
    train(RUN | bonus, agent_options={"start": 100}, out=tmp_path)
    before = load_policy(tmp_path).totals
    train(resume=tmp_path, steps=80)
    policy = load_policy(tmp_path)
    assert 100 == before[0] < before[1] < policy.totals[1]
    assert policy.act(np.zeros(3), None, first=True)[0].tolist() == [1, 1, 1]
    assert evaluate(tmp_path, 2)["episode_length"] == 8
    assert read_curves(tmp_path)["bonus/raw"][-1][0] == 80


def test_the_command_line_takes_it(command):
    status, said = command(f"train --env CartPole-v1 --agent {__name__}:Tally --steps 10 --out run")
    assert status == 0, said
    assert command("eval run --episodes 1")[0] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": f"{__name__}:Unfinished"}, "must define advance and get_policy"),
        ({"agent": f"{__name__}:Favourite"}, "subclass of explore_agents.Agent"),
        ({"agent": "tally"}, "module:Class"),
        ({"agent_options": {"strat": 1}}, "start"),
    ],
)
def test_mistakes_are_explained(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(RUN | changes, out=tmp_path)
