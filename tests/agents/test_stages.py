"""What the tabular agents do about lives, scores, waits and luck."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import explore
from explore_agents import evaluate, tabular, train
from explore_agents.tabular.cells import Stages
from explore_agents.tabular.mbie_eb import TransitionPrior
from explore_agents.tabular.model import END, Model
from explore_agents.tabular.sweeping import Planner, Rule


class Errands(gymnasium.Env):
    """A corridor with a coin at each end in turn, four in all. Only the position shows; other actions are deadly."""

    observation_space, action_space, length = spaces.Discrete(8), spaces.Discrete(5), 8

    def reset(self, *, seed=None, options=None):
        self.place = self.coins = self.steps = 0
        return 0, {}

    def step(self, action):
        self.place = int(np.clip(self.place + (1 if action == 1 else -1), 0, self.length - 1))
        given = action < 2 and self.place == (0 if self.coins % 2 else self.length - 1)
        self.coins, self.steps = self.coins + given, self.steps + 1
        return self.place, float(given), bool(action >= 2 or self.coins == 4), self.steps >= 100, {}


def errands_score(out, steps, **options):
    train(env=f"{__name__}:Errands", agent="mbie-eb", agent_options=options, steps=steps, out=out)
    return evaluate(out, 2)["episode_return"]


@pytest.mark.parametrize(
    ("options", "solved"),
    [({"by_score": True}, True), ({"by_score": True, "prior_count": 0}, False), ({}, False)],
)
def test_cells_by_score_solve_errands_and_a_prior_does_it_sooner(options, solved, tmp_path):
    assert (errands_score(tmp_path, 1000, **options) == 4) == solved


def test_a_resumed_run_keeps_its_stages_and_priors(tmp_path):
    agent = tabular.MBIEEB(Errands(), by_score=True).learn(300)
    agent.save(tmp_path / "agent.pt")
    loaded = tabular.MBIEEB.load(tmp_path / "agent.pt", Errands())
    assert agent.model.pairs["prior"].any()
    assert loaded.cells.stages.pairs == agent.cells.stages.pairs
    for ours, theirs in (
        (loaded.model, agent.model),
        (loaded.transition_prior.pooled, agent.transition_prior.pooled),
    ):
        np.testing.assert_array_equal(ours.pairs, theirs.pairs[: theirs.states])
        np.testing.assert_array_equal(ours.edges, theirs.edges[: theirs.edge_count])
    agent.restore(agent.checkpoint())  # which starts a new episode, as loading does
    tables = [each.learn(700).task_values() for each in (agent, loaded)]
    np.testing.assert_array_equal(*tables)
    assert loaded.predict([3, 3], score=np.array([0, 1])).tolist() == [1, 0]
    with pytest.raises(explore.InputError, match="score="):
        loaded.predict(3)
    with pytest.raises(explore.InputError, match="made with prior_count=3"):
        tabular.MBIEEB.load(tmp_path / "agent.pt", prior_count=0)


def test_a_prior_leaves_out_moves_that_scored_and_keeps_rare_deaths():
    stages, model = Stages(), Model(3)
    here, there, later = stages.add(0, 0.0), stages.add(1, 0.0), stages.add(0, 1.0)
    transition_prior = TransitionPrior(stages, 3, visits=2)
    transition_prior.record(here, 0, 1.0, END, 1.0)  # a given exit
    transition_prior.record(here, 1, 0.0, later, 1.0)  # points that the agent is not given for
    for successor in [there] * 15 + [END]:
        transition_prior.record(here, 2, 0.0, successor, 1.0)
    assert transition_prior.initialise(later, model) == [2]
    assert model.outcomes(later, 2) == {stages.numbers[1, 1.0]: 2 * 15 / 16, END: 2 / 16}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_wait_that_outlasts_the_time_limit_is_learned_from(mode):
    envs = SyncVectorEnv([lambda: TimeLimit(Jumps(), 3)] * 2, autoreset_mode=mode)
    agent = tabular.MBIEEB(envs, key=lambda place: None if place > 1 else place, by_score=True, max_reward=2)
    np.testing.assert_allclose(agent.learn(60).task_values().max(axis=1), [1 + 0.99 * 2, 2])


def test_each_real_visit_replaces_one_of_the_prior():
    model, seen = Model(1), []
    model.grow(3)
    model.set_prior(0, 0, {1: 30, END: 10}, visits=2, survived=True)
    for _ in range(4):
        seen.append((int(model.pairs["visits"][0, 0]), model.outcomes(0, 0)))
        model.record(0, 0, 0.0, 2)
    assert seen == [
        (2, {1: 1.5, END: 0.5}),
        (2, {1: 0.75, END: 0.25, 2: 1}),
        (2, {1: 0, END: 0, 2: 2}),
        (3, {1: 0, END: 0, 2: 3}),
    ]


def planned(moves, **terms):
    """Q of state 0, where state 1 is worth 1 and state 2 is worth 10."""
    model = Model(1)
    model.grow(3)
    for move in [(1, 0, 1.0, END), (2, 0, 10.0, END), *((0, 0, 0.0, *move) for move in moves)]:
        model.record(*move)
    planner = Planner(model, Rule(0.5, 1e-12, **terms))
    planner.plan(1000)
    return planner.q[0, 0]


def test_long_odds_ignore_good_luck_and_keep_bad_luck():
    lucky, unlucky = [(1,)] * 19 + [(2,)], [(1,)] * 19 + [(END,)]
    assert planned(lucky) == planned(lucky, rare_outcome_threshold=0.05) == pytest.approx(0.5 * 29 / 20)
    assert planned(lucky, rare_outcome_threshold=0.1) == pytest.approx(0.5)
    assert planned(unlucky, rare_outcome_threshold=0.1) == pytest.approx(0.5 * 19 / 20)


def test_only_a_pair_that_has_always_been_fatal_is_tried_again():
    death, terms = (2, 0.7), {"untried": 10, "min_terminal_visits": 3}
    assert planned([death] * 2, **terms) == 10
    assert planned([death] * 3, **terms) == pytest.approx(0.5 * 0.7 * 10)
    assert planned([death, (2,)], **terms) == pytest.approx(0.5 * 0.85 * 10)


class Jumps(gymnasium.Env):
    """Counts 0 to 5 and ends, paying 1 a step. A life is lost on reaching 2."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2, start=3)

    def __init__(self):
        self.taken = set()

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {"lives": 2}

    def step(self, action):
        self.taken.add((self.place, int(action)))
        self.place += 1
        return self.place, 1.0, self.place == 5, False, {"lives": 2 - (self.place >= 2)}


@pytest.mark.parametrize("cls", [tabular.MBIEEB, tabular.QLearning])
def test_a_move_runs_on_through_states_with_no_choice_and_a_death_discounts_the_rest(cls):
    options = {"learning_rate": 1} if cls is tabular.QLearning else {"max_reward": 3}
    env, key = Jumps(), lambda place: None if place in (1, 2) else place
    agent = cls(env, key=key, gamma=0.5, planning_ends="life", life_loss_discount=0.6, **options).learn(500)
    assert {action for place, action in env.taken if place in (1, 2)} == {3}
    assert agent.predict([1, 2], deterministic=False).tolist() == [3, 3]
    np.testing.assert_allclose(agent.task_values().max(axis=1), [3 + 0.6 * 0.5 * 1.5, 1.5, 1])


def test_an_episode_may_open_with_no_choice():
    agent = tabular.MBIEEB(Jumps(), key=lambda place: place or None, planning_ends="never").learn(100)
    edges = agent.model.edges[: agent.model.edge_count]
    assert set(edges[["state", "successor"]].tolist()) == {(0, 1), (1, 2), (2, 3), (3, 0)}


def test_dither_samples_nearly_best_actions_only():
    agent = tabular.MBIEEB(Errands(), eval_temperature=0.01)
    for action, reward in enumerate([0.5, 0.495, 0.4]):
        agent.record(0, action, reward, END)
    shares = np.bincount(agent.predict(np.zeros(4000, int), deterministic=False)) / 4000
    np.testing.assert_allclose(shares, np.array([1, 1 / np.e]) / (1 + 1 / np.e), atol=0.03)
    assert agent.predict(0) == 0


def test_caution_prefers_the_better_known_of_nearly_equal_moves():
    agent = tabular.MBIEEB(Errands(), eval_pessimism=0.1)
    for action, reward in [(0, 1.0)] + [(1, 0.95)] * 10:
        agent.record(0, action, reward, END)
    np.testing.assert_allclose(agent.task_values()[0, :2], [0.9, 0.95 * 0.99])


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(explore.InputError, match="There are 0 cells"):
        tabular.MBIEEB(Jumps(), by_score=True).record(0, 0, 0.0, END)
    with pytest.raises(explore.InputError, match="planning_ends='life'"):
        tabular.MBIEEB(Jumps(), life_loss_discount=0.5)
    monkeypatch.setattr("explore_agents.tabular.agent._LONGEST_WAIT", 20)
    with pytest.raises(explore.InputError, match="returned None"):
        tabular.MBIEEB(Jumps(), key=lambda place: None).learn(50)
