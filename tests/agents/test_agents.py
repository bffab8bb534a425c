"""What every deep agent must do."""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
from explore_agents import DQN, PPO
from explore_agents.core.environments import vectorise
from tests.helpers import Chain, Constant, Idle, RewardsPositiveAction, Spy, read_curves

AGENTS = {
    "ppo": functools.partial(PPO, rollout_steps=64),
    "dqn": functools.partial(DQN, learning_starts=100, train_every=16, batch_size=32),
}


@pytest.fixture(params=AGENTS)
def make_agent(request):
    return AGENTS[request.param]


def vector(make=Idle, mode=AutoresetMode.SAME_STEP):
    return SyncVectorEnv([make] * 4, autoreset_mode=mode)


def same_weights(first, second):
    return all(map(torch.equal, first.model.parameters(), second.model.parameters()))


def share_of_positive_actions(agent):
    return np.mean(agent.predict(np.arange(3).repeat(300), deterministic=False) > 0)


ROUTES = {
    "given directly": lambda make_agent, beta: make_agent(vector(), RewardsPositiveAction, beta),
    "wrapped vector env": lambda make_agent, beta: make_agent(
        explore.wrap(vector(), RewardsPositiveAction, beta=beta)
    ),
    "wrapped sub-envs": lambda make_agent, beta: make_agent(
        vector(lambda: explore.wrap(Idle(length=1), RewardsPositiveAction, beta=beta))
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_bonus_steers_the_policy_by_the_sign_of_its_coefficient(make_agent, route):
    assert share_of_positive_actions(ROUTES[route](make_agent, 1).learn(5000)) > 0.9
    assert share_of_positive_actions(ROUTES[route](make_agent, -1).learn(5000)) < 0.1


@pytest.mark.parametrize("beta", [1, -1])
def test_the_bonus_steers_continuous_actions(beta):
    env = vector(lambda: Idle(action_space=spaces.Box(-2, 2, (1,))))
    share = share_of_positive_actions(AGENTS["ppo"](env, RewardsPositiveAction, beta).learn(5000))
    assert share > 0.9 if beta > 0 else share < 0.1


def test_at_coefficient_zero_the_bonus_runs_and_logs_but_changes_no_weight(make_agent, tmp_path):
    def trained(bonus, beta, log_dir=None):
        return make_agent(vector(lambda: Idle(reward=1.0)), bonus, beta, log_dir=log_dir).learn(1024)

    count = trained("count", 0, tmp_path)
    assert same_weights(count, trained("rnd", 0))
    assert same_weights(count, trained(None, None))
    assert not same_weights(count, trained("count", 0.1))
    assert count.bonus.pseudo_count([0, 1, 2]).sum() == 1024
    curves = read_curves(tmp_path)
    assert all(value > 0 for _, value in curves["bonus/raw"])
    assert {value for _, value in curves["bonus/scaled"]} == {0}


@pytest.mark.parametrize("mode", [*AutoresetMode, "single env"])
def test_the_bonus_sees_each_true_step_once(make_agent, mode):
    env = Chain(reuse_array=True) if mode == "single env" else vector(Chain, mode)
    agent = make_agent(env, Spy).learn(300)
    assert agent.steps == len(agent.bonus.seen) == 300
    assert set(agent.bonus.moves(0)) == {(0, 1, True), (1, 2, False), (2, 3, False)}
    assert agent.episode_return == 3


def test_only_the_tasks_reward_is_clipped_and_the_score_is_true(make_agent):
    agent = make_agent(explore.wrap(Idle(length=2, reward=100.0), Constant, beta=7), clip_reward=True).learn(
        8
    )
    steps = [agent.step_envs(np.array([0])) for _ in range(2)]
    assert [(step.extrinsic_reward[0], step.wrapped_bonus[0]) for step in steps] == [(1, 7), (1, 7)]
    assert agent.episode_return == 200


def test_a_seed_fixes_the_run_and_leaves_global_generators_alone(make_agent):
    state = torch.get_rng_state()
    first, again, other = (make_agent(vector(), "rnd", seed=seed).learn(600) for seed in (0, 0, 1))
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_loaded_agent_has_the_whole_state_and_goes_on(make_agent, tmp_path):
    agent = make_agent(vector(), "rnd", 0.3, bonus_options={"width": 8}, gamma=0.7).learn(600)
    agent.save(tmp_path / "agent.pt")
    loaded = type(agent).load(tmp_path / "agent.pt", vector())
    assert (loaded.steps, loaded.intrinsic.beta, loaded.settings.gamma) == (600, 0.3, 0.7)
    agent.restore(agent.checkpoint())  # opens new episodes, as loading does
    assert same_weights(agent.learn(600), loaded.learn(600))


def test_a_bonus_object_must_be_given_again_to_load(make_agent, tmp_path):
    def count():
        return explore.Count(spaces.Discrete(3), spaces.Discrete(2), key=int)

    agent = make_agent(vector(), count()).learn(40)
    agent.save(tmp_path / "agent.pt")
    with pytest.raises(explore.InputError, match="Pass it again"):
        type(agent).load(tmp_path / "agent.pt", vector())
    assert (
        type(agent).load(tmp_path / "agent.pt", vector(), bonus=count()).bonus.pseudo_count([0, 1, 2]).sum()
        == 40
    )


@pytest.mark.parametrize(
    ("make_env", "arguments", "message"),
    [
        (lambda: explore.wrap(Idle(), "count"), {"bonus": "rnd"}, "wrapped with a bonus already"),
        (lambda: vectorise(explore.wrap(Idle(), "count")), {"bonus": "rnd"}, "wrapped with a bonus already"),
        (Idle, {"gama": 0.9}, "Did you mean 'gamma'"),
        (Idle, {"gamma": 1.5}, "'gamma' must be a finite number from 0 to 1, not 1.5"),
        (Idle, {"network": "resnet"}, "Choices: mlp, small, nature"),
        (lambda: Idle(reward=float("nan")), {}, "reward is NaN"),
        (lambda: Idle(spaces.Text(3)), {}, "Text"),
    ],
)
def test_bad_input_is_named(make_agent, make_env, arguments, message):
    with pytest.raises(explore.InputError, match=message):
        make_agent(make_env(), **arguments).learn(4)


def test_a_scheduled_learning_rate_follows_the_steps_and_survives_saving(make_agent, tmp_path):
    def learner(rate):
        return make_agent(vector(), RewardsPositiveAction, 1, learning_rate=rate).learn(256)

    assert same_weights(learner({"start": 0.01, "end": 0.01, "steps": 1}), learner(0.01))
    halfway = learner(explore.LinearSchedule(0.02, 0, steps=512))
    assert halfway.optimiser.learning_rate == pytest.approx(0.01)

    halfway.save(tmp_path / "agent.pt")
    done = type(halfway).load(tmp_path / "agent.pt", vector(), bonus=RewardsPositiveAction).learn(256)
    done.save(tmp_path / "ended.pt")
    ended, later = type(halfway).load(tmp_path / "ended.pt"), done.learn(256)
    if isinstance(
        later, PPO
    ):  # PopArt rescales the value head at any rate, and must leave its values as they were
        inputs = later.features(np.arange(3))
        torch.testing.assert_close(later.model.values(inputs), ended.model.values(inputs))
        ended.model.critic = later.model.critic
    assert same_weights(later, ended)


@pytest.mark.parametrize(
    ("rate", "cause"),
    [
        ({"start": 0.1, "end": -1, "steps": 9}, "learning_rate must be a finite number.*not -1"),
        ({"start": 0.1, "end": 0}, "schedule for learning_rate has the keys start, end and steps"),
        (-1, "'learning_rate' must be greater than or equal to 0"),
        (True, "'learning_rate' must be a number"),
    ],
)
def test_a_bad_learning_rate_is_refused(rate, cause):
    with pytest.raises(explore.InputError, match=cause):
        PPO(vector(), learning_rate=rate)
