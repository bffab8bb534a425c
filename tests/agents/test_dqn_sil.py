import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import explore
import explore_envs
from explore_agents import DQNSIL, evaluate, evaluate_policy, train
from tests.agents.test_agents import same_weights, vector
from tests.helpers import OBSERVATION_SPACES, Chain, Constant, Idle, RewardsPositiveAction, Spy, read_curves

NEVER = 10**9
SMALL = {"learning_starts": 8, "train_every": 4, "batch_size": 8, "sequence_steps": 4, "hidden": [16]}


class RewardsAtTheEnd(Idle):
    def step(self, action):
        obs, _, terminated, *rest = super().step(action)
        return obs, float(terminated), terminated, *rest


class TwoDoors(gymnasium.Env):
    """Action 0 opens a near door, and 1 leads to a far one. Both pay 1, and the far one has more behind it."""

    observation_space, action_space = spaces.Discrete(32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        if self.position == 0 and action == 0:
            return 0, 1.0, True, False, {}
        self.position += 1
        return self.position, float(self.position in (4, 20)), self.position == 20, False, {}


def test_the_policy_takes_the_door_that_leads_further_though_discounting_favours_the_other():
    agent = DQNSIL(SyncVectorEnv([TwoDoors] * 32), "count", gamma=0.8).learn(12_000)
    assert agent.predict(np.zeros(500, int), deterministic=False).mean() > 0.85


def test_the_policy_learns_to_avoid_costs_though_it_has_no_success_to_imitate():
    agent = DQNSIL(gymnasium.make_vec("explore/Zone-v0", 32)).learn(16_000)
    assert not agent.sampler.successes.latest
    result = evaluate_policy(agent.get_policy(), gymnasium.make_vec("explore/Zone-v0", 16), 16)
    assert result["episode_return"] > -10  # random play scores −30


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_bonus_sees_each_true_step_once(mode):
    agent = DQNSIL(vector(Chain, mode), Spy, bonus_options={"per_reward": 1}, learning_starts=NEVER).learn(60)
    assert agent.steps == len(agent.bonus.seen) == 60
    assert set(agent.bonus.moves(0)) == {(0, 1, True), (1, 2, False), (2, 3, False)}
    assert agent.episode_return == 3


@pytest.mark.parametrize(
    ("mode", "moves"),
    [
        # The rest of an episode's last action is spent on the reset, or in the next episode.
        (AutoresetMode.NEXT_STEP, [(0, 2, 2, True), (2, 3, 1, False), (0, 2, 2, True)]),
        (AutoresetMode.SAME_STEP, [(0, 2, 2, True), (2, 3, 1, False), (1, 3, 2, True)]),
    ],
)
def test_a_held_action_is_one_step_that_stops_with_its_episode(mode, moves):
    env = SyncVectorEnv([Chain], autoreset_mode=mode)
    agent = DQNSIL(env, Spy, bonus_options={"per_reward": 1}, action_repeat=2, learning_starts=NEVER).learn(5)
    records = agent.replay.records[:3]
    states = (agent.replayed(records[name])[:, 0] for name in ("obs", "next_obs"))
    firsts = [first for *_, first in agent.bonus.moves(0)]
    assert list(zip(*states, records["extrinsic"], firsts, strict=True)) == moves


@pytest.mark.parametrize("beta", [1, -1])
def test_the_bonus_steers_exploring_by_the_sign_of_its_coefficient(beta):
    options = SMALL | {"learning_rate": 0.01, "target_every": 50, "bonus_gamma": 0}
    agent = DQNSIL(vector(), RewardsPositiveAction, beta, **options).learn(600)
    records = agent.replay.records[400:600]
    share = records["action"][~records["on_policy"]].mean()
    assert share > 0.8 if beta > 0 else share < 0.2


def test_at_coefficient_zero_the_bonus_changes_no_weight():
    def trained(bonus, beta):
        return DQNSIL(vector(lambda: Idle(reward=1.0)), bonus, beta, **SMALL).learn(64)

    assert same_weights(trained("count", 0), trained(None, None))
    assert not same_weights(trained("count", 0.1), trained(None, None))


@pytest.mark.parametrize("space", OBSERVATION_SPACES)
def test_it_trains_on_every_observation_space(space):
    env = Idle(OBSERVATION_SPACES[space], spaces.Discrete(3, start=5), reward=1.0)
    agent = DQNSIL(env, "simhash", bonus_options={"per_reward": 2}, replay_size=20, **SMALL).learn(32)
    assert agent.logger.latest["loss/imitation"] > 0
    assert agent.predict(env.reset()[0]) in (5, 6, 7)


class Episodic(RewardsPositiveAction):
    episodic = True


@pytest.mark.parametrize("route", ["episodic", "wrapped", "object"])
def test_other_kinds_of_bonus_reach_the_q_head(route):
    env, bonus = {
        "episodic": (Idle(), Episodic),
        "wrapped": (explore.wrap(Idle(), RewardsPositiveAction), None),
        "object": (Idle(), RewardsPositiveAction(spaces.Discrete(3), spaces.Discrete(2))),
    }[route]
    assert DQNSIL(env, bonus, **SMALL).learn(40).logger.latest["loss/q"] > 0
    assert DQNSIL(Idle(), Constant, **SMALL).learn(40).logger.latest["loss/q"] == 0


def test_a_loaded_agent_has_the_whole_state_and_goes_on(tmp_path):
    def envs():
        return vector(lambda: Idle(reward=1.0))

    agent = DQNSIL(envs(), "count", replay_size=50, **SMALL).learn(80)
    agent.save(tmp_path / "agent.pt")
    loaded = DQNSIL.load(tmp_path / "agent.pt", envs())
    assert DQNSIL.load(tmp_path / "agent.pt").predict([0, 1, 2]).tolist() == agent.predict([0, 1, 2]).tolist()
    agent.restore(agent.checkpoint())  # opens new episodes, as loading does
    assert same_weights(agent.learn(80), loaded.learn(80))


def test_a_run_resumes_evaluates_and_is_filmed(tmp_path):
    config = {
        "env": "explore/DeepSea-v0",
        "agent": "dqn-sil",
        "bonus": "cts",
        "num_envs": 4,
        "agent_options": SMALL,
    }
    train(config, steps=40, out=tmp_path / "run")
    assert train(resume=tmp_path / "run", steps=80)["steps"] == 80
    assert evaluate(tmp_path / "run", 2, gif=tmp_path / "game.gif")["episode_length"] == 10
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")
    assert {"pseudo_count/mean", "loss/q", "policy/most_rewards"} <= read_curves(tmp_path / "run").keys()


@pytest.mark.parametrize(("options", "side"), [({}, 42), ({"side": 50}, 50)])
def test_a_run_records_the_bonus_options_that_the_agent_chose(tmp_path, options, side):
    config = {
        "env": "ALE/Freeway-v5",
        "num_envs": 2,
        "bonus": "rnd",
        "bonus_options": {"per_reward": 2, "width": 8, **options},
        "agent": "dqn-sil",
        "agent_options": {"replay_size": 2000},
        "steps": 64,
    }
    train(config, out=tmp_path / "run")
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["bonus_options"]["side"] == side
    assert evaluate(tmp_path / "run", 1, max_steps=4)["episode_length"] == 4


def test_on_atari_an_action_stores_one_small_frame():
    env = explore_envs.make_atari("ALE/Freeway-v5", 2)
    agent = DQNSIL(env, "cts", replay_size=1000, **SMALL).learn(80)
    [ring] = agent.replay.frames.rings
    assert (ring.end, ring.slots[0].shape) == (40 + 2 * 2, (1, 42, 42))
    assert agent.replay.nbytes < 2e6


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Idle(action_space=spaces.Box(0, 1)), {}, "Discrete action space, not Box"),
        (Idle(OBSERVATION_SPACES["stack"]), {"replay_size": 10**11}, r"needs [\d,.]+ GB, and"),
        (Idle(), {"bonus": "cts", "normalize": True}, "scales the bonus itself"),
    ],
)
def test_bad_input_is_named(env, arguments, message):
    with pytest.raises(explore.InputError, match=message):
        DQNSIL(env, **arguments)


@pytest.mark.parametrize(("bonus", "solved"), [("count", True), (None, False)])
def test_counts_solve_a_deep_sea_that_held_random_actions_do_not(bonus, solved):
    agent = DQNSIL(gymnasium.make_vec("explore/DeepSea-v0", 32, size=16), bonus).learn(32_000)
    env = gymnasium.make("explore/DeepSea-v0", size=16)
    obs, _ = env.reset()
    for _ in range(16):
        obs, reward, *_ = env.step(agent.predict(obs))
    assert (reward > 0.5) == solved
