"""An agent of one's own, in runs and evaluations."""

import collections
import enum

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation

from explore import InputError
from explore_agents import Agent, AgentSettings, evaluate, evaluate_policy, load_policy, train
from tests.helpers import Chain, Constant, Idle, read_curves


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
    before = load_policy(tmp_path).policy.totals
    train(resume=tmp_path, steps=80)
    policy = load_policy(tmp_path)
    assert 100 == before[0] < before[1] < policy.policy.totals[1]
    assert policy.act(np.zeros(3), None, first=True)[0].tolist() == [1, 1, 1]
    assert policy.act(0, None, first=True)[0] == 1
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


def variant(**changes):
    return type("Variant", (Tally,), changes)


Phase = enum.Enum("Phase", "WARM TRAIN")
Row = collections.namedtuple("Row", "reward")


class Helper:
    def __init__(self):
        self.network, self.updates = torch.nn.Linear(1, 1), 0


class Unlisting(Agent):
    """Names nothing in `stateful`."""

    settings_class = TallySettings
    get_policy = Tally.get_policy

    def build(self):
        self.totals, self.table, self.latest = np.zeros(2), {}, np.zeros(self.env.num_envs)
        self.helpers, self.start, self.epsilon = [Helper(), Helper()], self.settings.start, 1.0
        self.shared, self.phase = Favourite(self.totals), Phase.WARM
        self.layers, self.derived = [torch.nn.Linear(1, 1), torch.relu], np.full(3, self.settings.start)
        self.optimiser = torch.optim.SGD(self.layers[0].parameters(), 1 + self.settings.start)
        self.window = np.zeros((5, self.env.num_envs))

    def advance(self, until):
        self.latest += self.step_envs(np.zeros(self.env.num_envs, int)).done
        self.totals[1] += 1
        self.table[self.steps, "key"], self.made_later = 2.0, np.ones(3)
        self.epsilon /= 2
        self.helpers[1].updates += 1
        self.helpers[1].network.bias.data.fill_(7)
        self.layers[0].bias.data.fill_(8)
        self.phase, self.window[0], self.cached = Phase.TRAIN, 1, Favourite(self.totals)


def test_what_stateful_leaves_out_is_saved_too(tmp_path):
    Unlisting(SyncVectorEnv([Idle] * 2)).learn(4).save(tmp_path / "agent.pt")
    agent = Unlisting.load(tmp_path / "agent.pt", Idle(), start=5)
    assert (agent.totals.tolist(), agent.table, agent.epsilon) == (
        [0, 2],
        {(2, "key"): 2, (4, "key"): 2},
        0.25,
    )
    assert (agent.helpers[1].updates, agent.helpers[1].network.bias.item(), agent.made_later.sum()) == (
        2,
        7,
        3,
    )
    assert (agent.start, agent.latest.shape, agent.shared.totals is agent.totals) == (5, (1,), True)
    assert (agent.layers[0].bias.item(), agent.phase, agent.derived[0], agent.window.shape) == (
        8,
        Phase.TRAIN,
        5,
        (5, 1),
    )


@pytest.mark.parametrize(
    "late",
    [{1: Helper()}, collections.deque([Row(1.0)]), torch.nn.Linear(1, 1)],
    ids=["dict", "deque", "network"],
)
def test_objects_that_a_load_could_not_make_are_refused_at_once(late, tmp_path):
    class Growing(Unlisting):
        def advance(self, until):
            super().advance(until)
            self.table = late

    agent = Growing(Idle())
    with pytest.raises(InputError, match=r"Growing\.table holds objects that cannot be saved"):
        agent.learn(100)
    assert agent.steps == 1
    content = type("Content", (Growing,), {"stateful": ()})
    content(Idle()).learn(1).save(tmp_path / "agent.pt")
    loaded = content.load(tmp_path / "agent.pt")
    assert (loaded.table, loaded.epsilon) == ({}, 0.5)


def test_an_own_agent_starts_from_anothers_weights_with_a_new_optimiser():
    agent = Unlisting(Idle(), start=2)
    agent.start_from(Unlisting(Idle()).learn(1).checkpoint())
    assert (agent.layers[0].bias.item(), agent.optimiser.param_groups[0]["lr"], agent.steps) == (8, 3, 0)


def test_an_own_agents_policy_has_its_envs_statistics():
    agent = Tally(NormalizeObservation(Chain())).learn(4)
    with pytest.raises(InputError, match="needs that wrapper"):
        evaluate_policy(agent.get_policy(), Chain())


def test_what_a_bonus_leaves_out_is_saved_too(tmp_path):
    class Counting(Constant):
        def visit(self, batch):
            self.seen = getattr(self, "seen", 0) + len(batch)
            return self.reward(batch)

    Tally(Idle(), Counting).learn(5).save(tmp_path / "agent.pt")
    assert Tally.load(tmp_path / "agent.pt", Idle(), bonus=Counting).bonus.seen == 5


def test_a_bonus_that_is_never_used_is_reported_and_then_refused(monkeypatch):
    monkeypatch.setattr("explore_agents.core.agent._MOST_STEPS_UNPAID", 1010)
    agent = variant(advance=lambda self, until: self.step_envs(np.zeros(1, int)))(Idle(), "count")
    with pytest.warns(UserWarning, match="never calls intrinsic_reward"):
        agent.learn(1000)
    with pytest.raises(InputError, match="never calls intrinsic_reward"):
        agent.learn(100)


class Forgetful(Favourite):
    def act(self, obs, state, **situation):
        return super().act(obs, state, **situation)[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stateful": "totals"}, r"write \('totals',\)"),
        ({"stateful": ("totlas",)}, "stateful names 'totlas'"),
        ({"advance": lambda self, until: None}, "must call step_envs"),
        ({"get_policy": lambda self: Forgetful(self.totals)}, r"must return \(actions, state\)"),
    ],
)
def test_mistakes_in_the_class_are_explained(changes, message):
    def use():
        agent = variant(**changes)(Idle()).learn(2)
        return agent.predict(0), agent.checkpoint()

    with pytest.raises(InputError, match=message):
        use()


def test_a_bonus_that_takes_no_seed_is_seeded_all_the_same():
    class Drawn(Constant):
        def __init__(self, observation_space, action_space):
            super().__init__(observation_space, action_space)
            self.draw = torch.rand(()).item()

    draws = [Tally(Idle(), Drawn, seed=seed).bonus.draw for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]
