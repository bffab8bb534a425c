import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
from explore_agents import DQN, bandits, evaluate, tabular, train
from explore_agents.runs.config import AGENTS
from explore_agents.tabular.model import END, Model
from explore_agents.tabular.sweeping import Planner, Rule
from explore_agents.tabular.uct import Search
from explore_envs import finite
from tests.helpers import OBSERVATION_SPACES, Chain, Idle, RewardsPositiveAction

STATES, ACTIONS = 7, 3
PLANNERS = ["mbie", "mbie-eb", "r-max", "e3", "beb", "recency", "frequency"]


def plain_q(rule, counts, rewards, last_visit):
    """Dense value iteration. `counts` is [S, A, S + 1], the last successor being the end."""
    n, values = counts.sum(axis=2), np.zeros(STATES + 1)
    for _ in range(400):
        q = np.full((STATES, ACTIONS), float(rule.untried))
        for s, a in np.ndindex(q.shape):
            mean_reward = rewards[s, a] / max(n[s, a], 1)
            if rule.prior:
                alpha = counts[s, a] + np.append(np.full(STATES, rule.prior), 0)
                q[s, a] = (
                    mean_reward
                    + rule.curiosity / (1 + alpha.sum())
                    + rule.gamma * alpha @ values / alpha.sum()
                )
            elif n[s, a] >= rule.known_after:
                p, best = counts[s, a] / n[s, a], values[:-1].argmax()
                to_move = rule.width / np.sqrt(n[s, a]) / 2
                for worst in np.argsort(values):
                    moved = min(p[worst], to_move) * (values[worst] < values[best])
                    p[worst], p[best], to_move = (
                        p[worst] - moved,
                        p[best] + moved * (worst != best),
                        to_move - moved,
                    )
                bonus = (
                    rule.optimism / np.sqrt(n[s, a])
                    - rule.frequency * n[s, a]
                    - rule.recency * last_visit[s, a]
                )
                q[s, a] = rule.reward_weight * mean_reward + bonus + rule.gamma * p @ values
        values[:-1] = q.max(axis=1)
    return q


@pytest.mark.parametrize("work", [3, 10**6])
@pytest.mark.parametrize(
    "terms",
    [
        {"untried": 5, "optimism": 0.3},
        {"untried": 5, "optimism": 0.3, "width": 1.2},
        {"untried": 1, "known_after": 4, "reward_weight": 0},
        {"prior": 0.2, "curiosity": 2},
        {"reward_weight": 0, "frequency": 0.1, "recency": 0.01},
    ],
)
def test_the_incremental_planner_ends_where_dense_value_iteration_does(terms, work):
    random, model, rule = np.random.default_rng(0), Model(ACTIONS), Rule(0.8, 1e-10, **terms)
    planner = Planner(model, rule)
    counts, rewards, last_visit = np.zeros((STATES, ACTIONS, STATES + 1)), *np.zeros((2, STATES, ACTIONS))
    for time in range(1, 121):
        model.grow(min(2 + time // 5, STATES))
        state, action, successor = random.integers([0, 0, END], [model.states, ACTIONS, model.states])
        model.record(state, action, reward := random.random(), successor)
        planner.plan(work, state, action)
        counts[state, action, successor] += 1
        rewards[state, action] += reward
        last_visit[state, action] = time
    assert planner.plan(10**9)
    np.testing.assert_allclose(planner.q[:STATES], plain_q(rule, counts, rewards, last_visit), atol=1e-7)


def total_reward(agent, env, steps, seed):
    state, total = env.reset(seed=seed)[0], 0.0
    for _ in range(steps):
        action = agent.decide(state)
        successor, reward, *_ = env.step(action)
        agent.record(state, action, reward, successor)
        state, total = successor, total + reward
    return total


def test_mbie_eb_is_mbie_with_no_transition_width():
    def q(cls, **options):
        return cls(finite.RiverSwim(), gamma=0.95, **options).learn(500).planners[0].q

    np.testing.assert_array_equal(
        q(tabular.MBIEEB, optimism=0.4), q(tabular.MBIE, reward_width=0.4, transition_width=0)
    )
    assert (q(tabular.MBIEEB, optimism=0.4) != q(tabular.MBIE, reward_width=0.4, transition_width=0.1)).any()


@pytest.mark.parametrize(
    ("optimism", "prior", "expected", "error"),
    [(0, 1, 2189, 43), (1, 1, 3147, 36), (150, 1, 1655, 8), (1, 0.2, 3403, 28)],
)
def test_beb_on_the_chain(optimism, prior, expected, error):
    env = finite.Chain()
    options = {"gamma": 0.95, "optimism": optimism, "prior": prior, "rewards": env.rewards}
    totals = [total_reward(tabular.BEB(env, seed=seed, **options), env, 1000, seed) for seed in range(20)]
    assert abs(np.mean(totals) - expected) < 3 * np.hypot(error, np.std(totals, ddof=1) / 20**0.5)


def test_r_max_freezes_what_it_knows():
    agent = tabular.RMax(Idle(spaces.Discrete(1), spaces.Discrete(1)), known_after=2, gamma=0.5)
    values = []
    for reward in (0.0, 1.0, 1.0):
        agent.record(0, 0, reward, END)
        values.append(agent.planners[0].q[0, 0])
    assert values == [2, 0.5, 0.5]


@pytest.mark.parametrize("name", ["mbie", "mbie-eb", "r-max", "e3", "recency", "frequency", "beb"])
def test_planners_find_the_deep_seas_reward_and_replan_for_it_alone(name, tmp_path):
    options = {"e3": {"known_after": 1}, "r-max": {"known_after": 1}}.get(name, {})
    summary = train(
        env="explore/DeepSea-v0",
        env_options={"size": 12},
        agent=name,
        agent_options=options,
        steps=6000,
        out=tmp_path,
    )
    assert summary["first_reward_step"] is not None
    assert evaluate(tmp_path, 3)["episode_return"] == pytest.approx(0.99)


@pytest.mark.parametrize(("bonus", "found"), [("count", True), (None, False)])
def test_q_learning_needs_its_bonus_in_the_deep_sea(bonus, found):
    options = (
        {"bonus_options": {"state_action": True}, "untried_value": 2, "epsilon_steps": 1} if bonus else {}
    )
    agent = tabular.QLearning(gymnasium.make("explore/DeepSea-v0", size=12), bonus, **options).learn(6000)
    assert (agent.collector.scores.first_reward_step is not None) == found


@pytest.mark.parametrize("exploration", ["epsilon-greedy", "boltzmann", "vdbe", "vdbe-softmax"])
@pytest.mark.parametrize("cls", [tabular.QLearning, DQN])
def test_every_exploration_rule_tries_both_actions_and_settles_on_the_given_one(cls, exploration):
    class Paid(RewardsPositiveAction):
        taken = ()

        def visit(self, batch):
            self.taken = [*self.taken, *batch.action]
            return self.reward(batch)

    quick = {"learning_starts": 100, "train_every": 32, "learning_rate": 0.01} if cls is DQN else {}
    envs = SyncVectorEnv([Idle] * 8)
    agent = cls(envs, Paid, 1, exploration=exploration, epsilon_steps=1000, gamma=0, **quick).learn(
        5000 if quick else 1500
    )
    assert 0 < np.mean(agent.bonus.taken[:40]) < 1
    assert np.mean(agent.bonus.taken[-400:]) > 0.9


def edges(agent):
    model = agent.model
    return {(int(e["state"]), int(e["successor"])) for e in model.edges[: model.edge_count]}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("truncate", "options", "expected"),
    [
        (False, {}, {(0, 1), (1, 2), (2, END)}),
        (True, {}, {(0, 1), (1, 2), (2, 3)}),
        (False, {"planning_ends": "never"}, {(0, 1), (1, 2), (2, 0)}),
        (False, {"action_repeat": 2}, {(0, 1), (1, END)}),
    ],
)
def test_the_model_holds_true_moves_only(mode, truncate, options, expected):
    envs = SyncVectorEnv([lambda: Chain(truncate=truncate)] * 2, autoreset_mode=mode)
    agent = tabular.MBIEEB(envs, **options).learn(30)
    assert edges(agent) == expected
    assert agent.model.pairs["rewards"].sum() == 30 - 2 * (options.get("planning_ends") == "never")


class LosesALife(Chain):
    def step(self, action):
        obs, *outcome, _ = super().step(action)
        return obs, *outcome, {"lives": 2 - (obs[0] >= 2)}


def test_a_lost_life_can_end_the_planning_episode():
    assert edges(tabular.MBIEEB(LosesALife(), planning_ends="life").learn(9)) == {(0, 1), (1, END), (2, END)}


@pytest.mark.parametrize(
    ("space", "options", "cells"),
    [
        ("vector", {"bins": 2}, 8),
        ("vector", {"key": lambda obs: obs[0] > 0}, 2),
        ("stack", {"cells": "simhash", "cell_options": {"bits": 2}}, 4),
        ("small grey", {"cells": "bass", "cell_options": {"cell": 7, "levels": 2}}, 2),
        ("discrete", {}, 20),
    ],
)
def test_cells_come_from_a_key_or_a_hash_and_survive_saving(space, options, cells, tmp_path):
    env = Idle(OBSERVATION_SPACES[space], spaces.Discrete(3, start=5), reward=1.0)
    agent = tabular.MBIEEB(env, **options).learn(100)
    assert len(agent.cells) == cells
    agent.save(tmp_path / "agent.pt")
    again = {"key": options["key"]} if "key" in options else {}
    if again:
        with pytest.raises(explore.InputError, match="Pass it again as key="):
            tabular.MBIEEB.load(tmp_path / "agent.pt")
    obs = np.stack([env.observation_space.sample() for _ in range(9)])
    np.testing.assert_array_equal(
        tabular.MBIEEB.load(tmp_path / "agent.pt", **again).predict(obs), agent.predict(obs)
    )


@pytest.mark.parametrize("name", ["q-learning", *PLANNERS])
def test_a_resumed_run_goes_on_as_the_unbroken_one(name, tmp_path):
    config = {
        "env": "explore/DeepSea-v0",
        "env_options": {"size": 10},
        "agent": name,
        "agent_options": {"planning_ends": "episode"},
    }
    train(config, steps=100, out=tmp_path / "broken")
    train(resume=tmp_path / "broken", steps=400), train(config, steps=400, out=tmp_path / "whole")
    broken, whole = (
        AGENTS[name].load(tmp_path / run / "checkpoints/step-000000000400.pt") for run in ("broken", "whole")
    )
    tables = [agent.q if name == "q-learning" else agent.planners[0].q for agent in (broken, whole)]
    np.testing.assert_array_equal(*(table[: len(whole.cells)] for table in tables))


@pytest.mark.parametrize(
    ("cls", "env", "arguments", "message"),
    [
        (tabular.MBIEEB, Idle(reward=5.0), {}, "above max_reward"),
        (tabular.MBIEEB, Idle(OBSERVATION_SPACES["vector"]), {}, "Set bins"),
        (tabular.MBIEEB, Idle(), {"bonus": "count"}, "q-learning takes any"),
        (tabular.MBIEEB, Idle(), {"planning_ends": "life"}, "lives"),
        (tabular.RMax, Idle(), {"gamma": 1}, "below 1, not 1"),
        (tabular.E3, Idle(), {"cells": "ae-hash"}, "keys never change"),
        (tabular.BEB, Idle(), {"rewards": np.zeros((2, 2, 2))}, r"here \(3, 2, 3\)"),
        (tabular.QLearning, Idle(action_space=spaces.Box(0, 1)), {}, "Discrete action space"),
    ],
)
def test_bad_input_is_named(cls, env, arguments, message):
    with pytest.raises(explore.InputError, match=message):
        cls(env, **arguments).learn(5)


@pytest.mark.parametrize(
    ("alpha", "cost", "expected"), [(1, 1, [0.8029, 0.3682]), (0, 0.1, [0.8932, 0.0724])]
)
def test_still_precup(alpha, cost, expected):
    transitions = [[[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.1, 0.9]]]
    policy = tabular.still_precup_policy([[1, 0], [0, 0.5]], transitions, alpha=alpha, cost=cost)
    assert policy[:, 0] == pytest.approx(expected, abs=1e-4)


def test_uct_at_depth_one_is_ucb1():
    observe, ucb1 = [0.3, 0.7, 0.5], bandits.UCB1(3)
    for _ in range(100):
        ucb1.update(arm := ucb1.choose(), observe[arm])
    root = Search(simulations=100, depth=1).grow_tree(
        lambda: lambda action: (0, observe[action], False), 3, np.random.default_rng(0)
    )
    assert root.visits.tolist() == ucb1.pulls[0].tolist()


def test_uct_sees_past_the_near_reward_only_if_it_looks_far_enough():
    chain = finite.Chain(slip=0)
    actions = [
        tabular.uct_in_model(chain.transitions, chain.rewards, 2, depth=depth, c=20, simulations=500)
        for depth in (2, 5)
    ]
    assert actions == [1, 0]


def test_uct_searches_copies_and_leaves_the_env_alone(tmp_path):
    summary = train(
        env="explore/DeepSea-v0",
        env_options={"size": 4},
        agent="uct",
        agent_options={"simulations": 60},
        steps=8,
        out=tmp_path,
    )
    assert (summary["episodes"], summary["episode_return"]) == (2, pytest.approx(0.99))
    assert evaluate(tmp_path, 1)["episode_return"] == pytest.approx(0.99)
    with pytest.raises(explore.InputError, match="starts over"):
        tabular.uct_in_env(gymnasium.make("ALE/Freeway-v5"))


class Tour(gymnasium.Env):
    """Goes round sixteen places, far from 0 and close together."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), np.float64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        return 5000 + np.array(divmod(self.time % 16, 4)) / 1000, 0.0, False, False, {}


@pytest.mark.parametrize("cls", [tabular.QLearning, tabular.MBIEEB])
def test_floats_without_bounds_get_cells_over_the_range_that_they_show(cls, tmp_path):
    agent = cls(Tour(), bins=4).learn(60)
    assert len(agent.cells) == 16
    agent.save(tmp_path / "agent.pt")
    assert len(cls.load(tmp_path / "agent.pt", Tour()).learn(20).cells) == 16
    assert len(cls(Tour(), bins=4, reading=1).learn(60).cells) == 1


def test_a_key_that_never_gives_a_cell_is_reported_early():
    with pytest.raises(explore.InputError, match="only returned None"):
        tabular.QLearning(Tour(), key=lambda obs: None).learn(100)
