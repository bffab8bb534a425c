import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
import explore_envs
from explore_agents import DQN, maths
from tests.helpers import OBSERVATION_SPACES, Chain, Constant, Idle

NEVER = 10**9


def test_n_step_returns_stop_where_the_steps_do():
    rewards, taken = np.array([[1.0] * 3, [2.0] * 3, [4.0] * 3]), np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]])
    total, discount = maths.n_step(rewards, taken, np.array([False, True, False]), gamma=0.5)
    assert (total.tolist(), discount.tolist()) == ([3, 2, 1], [0.125, 0, 0.5])


def test_double_q_values_the_online_networks_choice():
    target, online = torch.tensor([[1.0, 5.0]]), torch.tensor([[9.0, 0.0]])
    assert (maths.bootstrap_value(target, online), maths.bootstrap_value(target, target)) == (1, 5)


def test_the_mixed_target_and_the_duelling_head():
    mixed = maths.mixed_target(torch.tensor([10.0, 10.0]), torch.tensor([20.0, np.nan]), 0.1)
    assert mixed.tolist() == [11, 10]
    assert maths.duel(torch.tensor([[10.0]]), torch.tensor([[1.0, 3.0]])).tolist() == [[9, 11]]


def targets_by_state(agent, value=8.0):
    """The targets of a `Chain` agent whose target network gives every action `value`."""
    agent.target.head.weight.zero_()
    agent.target.head.bias.fill_(value)
    sample = agent.replay.sample(200, agent.settings.n_steps, agent.random)
    states = agent.replay.frames.take(sample.records[0]["obs"])[0].flatten()
    return sorted(set(zip(states.tolist(), agent.targets(sample, agent.exploiter).tolist(), strict=True)))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("truncate", "expected"), [(False, [5, 3, 2]), (True, [5, 5, 6])])
def test_targets_add_task_and_bonus_and_bootstrap_only_at_a_time_limit(mode, truncate, expected):
    env = SyncVectorEnv([lambda: Chain(truncate=truncate)] * 2, autoreset_mode=mode)
    agent = DQN(env, Constant, 1, gamma=0.5, n_steps=2, monte_carlo_weight=0, learning_starts=NEVER).learn(24)
    assert targets_by_state(agent) == list(enumerate(expected))


@pytest.mark.parametrize(("truncate", "returns"), [(False, [3.5, 3, 2]), (True, [4, 4, 4])])
def test_the_monte_carlo_return_includes_the_bonus(truncate, returns):
    agent = DQN(Chain(truncate=truncate), Constant, 1, gamma=0.5, monte_carlo_weight=1, learning_starts=NEVER)
    agent.model.head.weight.data.zero_()
    agent.model.head.bias.data.fill_(4)
    assert targets_by_state(agent.learn(9)) == list(enumerate(returns))


def test_rescoring_gives_todays_bonus_and_counts_nothing():
    def targets(rescore):
        options = {"gamma": 0, "monte_carlo_weight": 0, "learning_starts": NEVER, "rescore_bonus": rescore}
        agent = DQN(Chain(), "count", 1, **options).learn(9)
        found = sorted({target for _, target in targets_by_state(agent)})
        assert agent.bonus.pseudo_count([[1], [2], [3]]).tolist() == [3, 3, 3]
        return found

    assert targets(False) == pytest.approx([1 + 3**-0.5, 1 + 2**-0.5, 2])
    assert targets(True) == [1.5]


class Episodic(Constant):
    episodic = True


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Idle(action_space=spaces.Box(0, 1)), {}, "Discrete action space, not Box"),
        (Idle(), {"bonus": Episodic, "rescore_bonus": True}, "Episodic, whose score depends"),
        (Idle(OBSERVATION_SPACES["small grey"]), {"bonus": "pixelcnn", "rescore_bonus": True}, "PixelCNN"),
        (explore.wrap(Idle(), "count"), {"rescore_bonus": True}, "give it as bonus="),
        (Idle(OBSERVATION_SPACES["stack"]), {"replay_size": 10**11}, r"needs [\d,.]+ GB, and"),
    ],
)
def test_bad_input_is_named(env, arguments, message):
    with pytest.raises(explore.InputError, match=message):
        DQN(env, **arguments)


@pytest.mark.parametrize("rescore", [False, True])
@pytest.mark.parametrize("space", OBSERVATION_SPACES)
def test_it_trains_on_every_observation_space(space, rescore):
    env = Idle(OBSERVATION_SPACES[space], spaces.Discrete(3, start=5))
    options = {"learning_starts": 8, "train_every": 8, "batch_size": 4, "replay_size": 50, "duelling": True}
    agent = DQN(env, "simhash", rescore_bonus=rescore, **options).learn(24)
    assert agent.logger.latest["loss/q"] > 0
    assert agent.predict(env.reset()[0]) in (5, 6, 7)


class Recorder(Constant):
    def visit(self, batch):
        self.rows = [*getattr(self, "rows", []), *zip(batch.obs.copy(), batch.next_obs.copy(), strict=True)]
        return self.reward(batch)


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_replay_gives_back_the_true_stacks_across_resets_and_wrapping(mode):
    env = explore_envs.make_atari("ALE/Freeway-v5", 2, autoreset_mode=mode, max_episode_frames=28)
    agent = DQN(env, Recorder, network="nature", replay_size=40, learning_starts=NEVER).learn(150)
    records = agent.replay.sample(300, 1, agent.random).records[0]
    stored = [agent.replay.frames.take(records[name])[0][:, :, 0].numpy() for name in ("obs", "next_obs")]
    newest = {obs.tobytes() + next_obs.tobytes() for obs, next_obs in agent.bonus.rows[-40:]}
    assert {obs.tobytes() + next_obs.tobytes() for obs, next_obs in zip(*stored, strict=True)} <= newest
    assert len(np.unique(records["next_obs"], axis=0)) > 20


def test_each_atari_frame_is_stored_once_and_a_million_steps_take_under_8_gb():
    env = explore_envs.make_atari("ALE/Freeway-v5", 2)
    agent = DQN(env, network="nature", replay_size=10_000, learning_starts=NEVER).learn(100)
    [ring] = agent.replay.frames.rings
    assert (ring.end, ring.slots.dtype, ring.slots[0].numel()) == (100 + 2 * 4, torch.uint8, 84 * 84)
    assert ring.slots.nbytes < agent.replay.nbytes < 8e9 / 100


def test_a_saved_replay_comes_back_with_its_links_and_returns(tmp_path):
    agent = DQN(Chain(), "count", replay_size=10, learning_starts=NEVER).learn(26)
    agent.save(tmp_path / "agent.pt")
    loaded = DQN.load(tmp_path / "agent.pt", Chain())
    for first, second in zip(
        *(each.replay.sample(50, 3, each.random) for each in (agent, loaded)), strict=True
    ):
        np.testing.assert_array_equal(first, second)
    assert DQN.load(tmp_path / "agent.pt").predict([0]) == agent.predict([0])


@pytest.mark.parametrize(("bonus", "solved"), [("count", True), (None, False)])
def test_counts_solve_a_deep_sea_that_epsilon_greedy_does_not(bonus, solved):
    env = SyncVectorEnv([lambda: gymnasium.make("explore/DeepSea-v0", size=12)] * 8)
    assert (DQN(env, bonus).learn(15_000).episode_return > 0.5) == solved


@pytest.mark.parametrize(("layer_norm", "bounded"), [(True, True), (False, False)])
def test_layer_norm_keeps_values_near_the_most_that_a_task_can_pay(layer_norm, bounded):
    hasty = {"monte_carlo_weight": 0, "target_every": 125, "layer_norm": layer_norm}
    agent = DQN(gymnasium.make_vec("CartPole-v1", 16, "sync"), seed=0, **hasty).learn(10_000)
    assert (agent.logger.latest["policy/value"] < 150) is bounded  # no return is above 100


@pytest.mark.parametrize(
    ("options", "beta"),
    [({}, "auto"), ({"beta": 0.5}, 0.5), ({"reading": 3}, 0.01), ({"extrinsic_coef": 0}, 0.01)],
)
def test_on_atari_a_second_policy_explores_by_default(options, beta):
    agent = DQN(explore_envs.make_atari("ALE/Freeway-v5", 1), "cts", replay_size=100, **options)
    assert agent.intrinsic.beta == beta
    assert (agent.explorer is not None) == (beta == "auto")
