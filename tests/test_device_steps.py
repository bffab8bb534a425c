"""Simulators that give CUDA tensors: the same rewards as on the host, and no wait on most steps."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import explore
from explore.bonuses import registry
from explore.kernels.count_table import CountTable
from explore.wrappers.device import SYNC_EVERY, DeviceSteps
from tests.pretend_gpu import Launches

BONUSES = {
    "rnd": {"width": 16},
    "icm": {"width": 8},
    "disagreement": {"hidden": 8},
    "e3b": {"width": 8},
    "count": {"bins": 4},
    "simhash": {"bits": 13},
    "auto": {"beta": 0.1},
}
pytestmark = pytest.mark.filterwarnings("ignore:An episode ended under same-step", "ignore:log_dir holds")


class Simulator(gymnasium.vector.VectorEnv):
    """Random walks in one reused buffer. `kind` is "final" as in ManiSkill, "withheld" as in Isaac Lab, or "next"."""

    def __init__(self, envs, kind, size=5):
        self.num_envs, self.kind, self.spoil = envs, kind, None
        mode = AutoresetMode.NEXT_STEP if kind == "next" else AutoresetMode.SAME_STEP
        self.metadata = {"autoreset_mode": mode}
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.single_action_space = spaces.Box(-1, 1, (2,))
        self.obs, self.random = torch.zeros(envs, size).cuda(), np.random.default_rng(0)

    def draw(self, *shape):
        return torch.tensor(self.random.standard_normal(shape), dtype=torch.float32).cuda()

    def reset(self, *, seed=None, options=None):
        self.ended = torch.zeros(self.num_envs, dtype=torch.bool).cuda()
        return self.obs.copy_(self.draw(*self.obs.shape)), {}

    def step(self, actions):
        moved, fresh = 0.9 * self.obs + 0.3 * self.draw(*self.obs.shape), self.draw(*self.obs.shape)
        done = (self.draw(self.num_envs) > 1.3) & ~self.ended
        reward = (self.draw(self.num_envs) > 2) * ~self.ended * 1.0
        self.obs.copy_(torch.where((self.ended if self.kind == "next" else done)[:, None], fresh, moved))
        self.ended = done if self.kind == "next" else self.ended
        obs = self.obs if self.spoil is None else self.spoil(self.obs)
        return (
            obs,
            reward,
            done,
            torch.zeros_like(done),
            {"final_observation": moved} if self.kind == "final" else {},
        )


def wrapped(name, envs, kind, size=5, **settings):
    env = explore.wrap(Simulator(envs, kind, size), name, device="cuda", **BONUSES[name] | settings)
    env.reset()
    return env


def is_on_device(env):
    return env._fast_path.decoder is not None


def play(env, steps):
    def action():
        drawn = env.unwrapped.draw(env.num_envs, 2).clamp(-1, 1)
        return drawn if env.single_action_space.shape else (drawn[:, 0] + 1).long()

    results = [env.step(action()) for _ in range(steps)]
    assert all(reward.is_cuda and info["intrinsic_reward"].is_cuda for _, reward, _, _, info in results)
    return torch.stack([result[1] for result in results])


def assert_as_on_the_host(monkeypatch, *arguments, **settings):
    def run():
        env = wrapped(*arguments, **settings)
        rewards = [play(env, 140)]
        used = is_on_device(env)
        env.load_state_dict(env.state_dict())
        rewards.append(play(env, 5))
        env.reset()
        rewards.append(play(env, 5))
        env.close()
        return torch.cat(rewards).cpu(), env.intrinsic, used

    ours, intrinsic, used = run()
    monkeypatch.setattr(DeviceSteps, "accepts", lambda *_: False)
    usual, reference, _ = run()
    assert used
    assert intrinsic.steps == reference.steps
    assert intrinsic.bonus.metrics().get("coverage/keys") == reference.bonus.metrics().get("coverage/keys")
    assert intrinsic.logger.latest.keys() == reference.logger.latest.keys()
    torch.testing.assert_close(ours, usual, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["final", "withheld", "next"])
@pytest.mark.parametrize("name", BONUSES)
def test_the_rewards_are_those_of_the_host(name, kind, gpu, monkeypatch):
    # Where rows are left out, updates fall on other steps and see repeats in their place.
    learning = {} if kind == "final" else {"update_every": 10**6}
    assert_as_on_the_host(monkeypatch, name, 16, kind, **learning)


@pytest.mark.parametrize(("size", "chained"), [(1, False), (3, False), (9, False), (9, True)])
def test_exact_keys_of_any_length_are_counted_as_on_the_host(size, chained, gpu, monkeypatch):
    init = CountTable.__init__
    monkeypatch.setattr(
        CountTable, "__init__", lambda table: init(table) or setattr(table, "chained", chained)
    )
    step = Simulator.step
    monkeypatch.setattr(
        Simulator, "step", lambda *given: ((result := step(*given))[0].round() % 2, *result[1:])
    )
    assert_as_on_the_host(monkeypatch, "count", 4, "next", size, bins=0)


def test_floats_are_binned_and_whole_ones_kept_as_on_the_host(gpu, monkeypatch):
    step = Simulator.step

    def with_a_whole_entry(*given):
        obs, *rest = step(*given)
        return torch.cat([obs[:, :1].round(), obs[:, 1:]], dim=1), *rest

    monkeypatch.setattr(Simulator, "step", with_a_whole_entry)
    assert_as_on_the_host(monkeypatch, "count", 16, "next", 2, bins=None)


@pytest.mark.parametrize("name", BONUSES)
def test_the_host_waits_only_when_it_syncs(name, counted, tmp_path):
    options = {} if name in ("count", "simhash", "auto") else {"batch_size": 4096}
    env = wrapped(name, 4096, "withheld", beta="auto", log_dir=tmp_path, **options)
    while not is_on_device(env):
        play(env, 1)
    counted.waits = 0
    play(env, SYNC_EVERY - 2)
    assert counted.waits == 0
    play(env, 1)
    assert 0 < counted.waits <= 6
    assert env.intrinsic.logger.latest["bonus/scaled"] > 0


@pytest.mark.filterwarnings("ignore:An episode ended")
@pytest.mark.parametrize("name", sorted(registry.BONUSES.keys() - {"pixelcnn", "bass", "empowerment"}))
def test_a_step_launches_few_operations(name, gpu, monkeypatch):
    """Those left out take no vector, or no continuous action."""
    # Triton's interpreter would take an hour over cts's one launch, so its trees stay on the host.
    monkeypatch.setattr("explore.bonuses.cts._triton_launches", lambda _: False)
    size = 6 if name in ("tiles", "auto") else 48  # the same operations, on 15 pairs in place of 1,008
    env = explore.wrap(Simulator(4096, "withheld", size), name, device="cuda")
    env.reset()
    play(env, 10)  # past the first update
    while not is_on_device(env) and env.bonus.device_part(torch.empty(0).cuda().device):
        play(env, 1)
    actions, steps = torch.zeros(4096, 2).cuda(), SYNC_EVERY if is_on_device(env) else 8
    with Launches() as together:
        for _ in range(steps):
            env.step(actions)
    with Launches() as simulator:
        env.unwrapped.step(actions)
    assert 0 < together.count / steps - simulator.count <= 200


def test_tiles_that_share_a_slot_are_counted_as_on_the_host(gpu, monkeypatch):
    monkeypatch.setattr("explore.bonuses.tiles._SLOTS", 1 << 10)
    assert_as_on_the_host(monkeypatch, "auto", 16, "next", 3)


@pytest.mark.parametrize("name", ["rnd", "e3b", "simhash", "auto"])
def test_nan_is_reported_later_and_reaches_no_model(name, gpu):
    env = wrapped(name, 16, "next")
    play(env, 80)
    env.unwrapped.spoil = lambda obs: obs * float("nan")
    with torch.inference_mode():
        assert play(env, 1).isfinite().all()
    env.unwrapped.spoil = None
    with pytest.raises(explore.InputError, match=r"steps ago.*NaN"):
        play(env, SYNC_EVERY)
    assert play(env, SYNC_EVERY).isfinite().all()


def test_a_step_that_is_not_on_the_device_goes_the_usual_way(gpu):
    plain, mixed = wrapped("simhash", 16, "next"), wrapped("simhash", 16, "next")
    rewards = [play(mixed, 80)]
    mixed.unwrapped.spoil = lambda obs: obs.cpu().numpy()
    rewards.append(play(mixed, 2))
    mixed.unwrapped.spoil = None
    torch.testing.assert_close(torch.cat([*rewards, play(mixed, 5)]).cpu(), play(plain, 87).cpu())


class Pictured(Simulator):
    """The same walks as a Dict with frames and a category, under Discrete actions."""

    def __init__(self, envs, kind, size):
        super().__init__(envs, kind, size)
        self.single_action_space = spaces.Discrete(3)
        frames = spaces.Box(0, 255, (32, 32, 3), np.uint8)
        self.single_observation_space = spaces.Dict(
            rgb=frames, sign=spaces.Discrete(2), state=self.single_observation_space
        )

    def seen(self, state):
        frames = (state[:, :3] * 40 + 128).clamp(0, 255).byte()[:, None, None].expand(-1, 32, 32, -1)
        return {"rgb": frames, "sign": (state[:, 0] > 0).long(), "state": state}

    def reset(self, **_):
        return self.seen(super().reset()[0]), {}

    def step(self, actions):
        obs, *middle, info = super().step(actions)
        return self.seen(obs), *middle, {"final_observation": self.seen(info["final_observation"])}


@pytest.mark.parametrize("name", ["icm", "count", "simhash"])
def test_dicts_with_frames_stay_on_the_device_too(name, gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(f"{__name__}.Simulator", Pictured)
    options = {"keys": ["sign", "state"]} if name == "count" else {}
    assert_as_on_the_host(monkeypatch, name, 16, "final", log_dir=tmp_path, **options)


def test_tiles_reads_frames_categories_and_bytes_as_on_the_host(gpu, monkeypatch):
    class WithBytes(Pictured):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.single_observation_space["state"] = spaces.Box(0, 255, (5,), np.uint8)

        def seen(self, state):
            return super().seen(state) | {"state": (state * 40 + 128).clamp(0, 255).byte()}

    monkeypatch.setattr(f"{__name__}.Simulator", WithBytes)
    assert_as_on_the_host(monkeypatch, "auto", 16, "final", chosen="tiles")


def test_an_entry_that_the_bonus_does_not_use_may_be_infinite(gpu, monkeypatch):
    seen = Pictured.seen
    monkeypatch.setattr(Pictured, "seen", lambda self, state: seen(self, state) | {"state": state / 0})
    monkeypatch.setattr(f"{__name__}.Simulator", Pictured)
    assert_as_on_the_host(monkeypatch, "simhash", 16, "final", keys=["rgb", "sign"])


def test_an_entry_that_moves_late_and_seldom_gets_a_scale(gpu):
    env = wrapped("simhash", 16, "next")
    env.unwrapped.obs.zero_()
    env.unwrapped.spoil, env.unwrapped.draw = lambda obs: obs * 0, lambda *shape: torch.zeros(shape).cuda()
    env.reset()
    play(env, 70)
    env.unwrapped.spoil = lambda obs: obs * 0 + 3
    play(env, 1)
    env.unwrapped.spoil = lambda obs: obs * 0
    play(env, SYNC_EVERY)
    assert is_on_device(env)
    assert env.bonus.observations.leaves[0].range.tolist() == [[-3] * 5, [3] * 5]


def test_tiles_widens_its_bins_on_the_device_too(gpu):
    env = wrapped("auto", 16, "next")
    play(env, 70)
    low, high = env.bonus.parts[0].observations.leaves[0].range
    env.unwrapped.spoil = lambda obs: obs * 0 + torch.tensor(low + 3 * (high - low)).float().cuda()
    play(env, 4 * SYNC_EVERY)
    assert is_on_device(env)
    widened = env.bonus.parts[0].observations.leaves[0].range
    np.testing.assert_allclose(widened, [low, low + 4 * (high - low)])


def test_updates_keep_to_their_interval_where_steps_are_spent_on_resets(gpu, monkeypatch):
    env, updates = wrapped("rnd", 16, "next", update_every=50), []
    monkeypatch.setattr(explore.RND, "update", lambda _: updates.append(1) or {})
    play(env, 260)
    env.close()
    # Only the resets since the last sync, about 90 rows, can have been taken for steps.
    assert 0 <= len(updates) - env.intrinsic.steps // 50 <= 2


def test_nan_just_before_a_save_only_warns(gpu):
    env = wrapped("rnd", 16, "final", update_every=16)
    play(env, 80)
    env.unwrapped.spoil = lambda obs: obs * float("nan")
    play(env, 2)
    with pytest.warns(UserWarning, match="NaN"):
        env.state_dict()
    assert all(weights.isfinite().all() for weights in env.bonus.distillation.predictor.parameters())
