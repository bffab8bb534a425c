"""The CUDA path: on a real GPU where there is one, and otherwise on the stand-in and Triton's interpreter."""

import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from explore import InputError, Transitions, make_bonus
from explore.bonuses import cts
from explore.bonuses.registry import BONUSES
from explore.checks import map_fields, sample_transitions
from explore.kernels.context_trees import ContextTrees
from explore.kernels.contexts import pixel_codes
from explore.spaces import Codec, Features
from explore_agents import DQN, DQNSIL, PPO
from explore_agents.replay.formats import ShrunkFormat
from tests.agents.test_agents import AGENTS, share_of_positive_actions, vector
from tests.agents.test_dqn_sil import SMALL
from tests.agents.test_networks import QUICK, joined, weights
from tests.explore.test_laws import builder
from tests.helpers import OBSERVATION_SPACES, Constant, Idle, RewardsPositiveAction

REAL = torch.cuda.is_available()
needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux only")
FRAMES = spaces.Box(0, 255, (4, 84, 84), np.uint8)


def triton_trees(trees):
    from explore.kernels.context_trees_gpu import GPUContextTrees

    return GPUContextTrees(trees, torch.device("cuda" if REAL else "cpu"))


@needs_triton
def test_tritons_trees_match_the_cpus_and_trade_state_with_them(freeway_stacks):
    codes = pixel_codes(freeway_stacks[:24, -1, 40:44, 1:36]).astype(np.int16)  # 140 trees, in two tiles
    reference, cpu, triton = ContextTrees(140), ContextTrees(140), triton_trees(140)
    np.testing.assert_allclose(triton.learn(codes[:8]), reference.learn(codes[:8]), rtol=1e-12)
    np.testing.assert_allclose(triton.query(codes[-3:]), reference.query(codes[-3:]), rtol=1e-12)
    cpu.load_state_dict(triton.state_dict())
    np.testing.assert_allclose(cpu.learn(codes[8:16]), reference.learn(codes[8:16]), rtol=1e-12)
    triton.load_state_dict(cpu.state_dict())
    np.testing.assert_allclose(triton.learn(codes[16:]), reference.learn(codes[16:]), rtol=1e-12)


@needs_triton
def test_tritons_trees_grow_their_pools_on_noise():
    codes = np.random.default_rng(0).integers(2**15, size=(8, 100), dtype=np.int16)
    triton = triton_trees(100)
    size = triton.nbytes
    np.testing.assert_allclose(triton.learn(codes), ContextTrees(100).learn(codes), rtol=1e-12)
    assert triton.nbytes > size


@needs_triton
def test_the_triton_kernel_compiles_for_an_h100(tmp_path):
    script = "from tests.test_gpu import compile_for_an_h100; compile_for_an_h100()"
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert len(list(tmp_path.rglob("_run_lanes.cubin"))) == 2


def compile_for_an_h100():
    import triton
    from triton.backends.compiler import GPUTarget

    from explore.kernels.context_trees_gpu import _run_lanes

    types = [
        "*i32",
        "*i32",
        "*fp64",
        "*i32",
        "*i64",
        "*i16",
        "*i32",
        "*fp64",
        *["i32"] * 5,
        *["constexpr"] * 4,
    ]
    for learn in (True, False):
        constants = {"LEARN": learn, "LANES": 32, "TILE": 128, "RESERVE": 512}
        source = triton.compiler.ASTSource(
            _run_lanes, dict(zip(_run_lanes.arg_names, types, strict=True)), constants
        )
        triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 1})


@pytest.mark.parametrize("name", BONUSES)
def test_the_gpu_gives_what_the_cpu_gives(name, gpu):
    on_cpu, on_gpu = builder(name, "dict", device="cpu")(), builder(name, "dict", device="cuda")()
    steps = sample_transitions(on_cpu, steps=3, envs=2)
    on_cpu.observe(steps), on_cpu.update()
    on_gpu.load_state_dict(on_cpu.state_dict())
    for _ in range(2):
        given = on_gpu.observe(map_fields(lambda array: torch.tensor(array).cuda(), steps))
        assert given.is_cuda
        torch.testing.assert_close(given.cpu(), torch.tensor(on_cpu.observe(steps)), rtol=2e-2, atol=1e-4)
        on_cpu.update(), on_gpu.update()
    on_cpu.load_state_dict(on_gpu.state_dict())


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_learns_on_the_gpu_and_opens_on_a_cpu(name, gpu, tmp_path):
    agent = AGENTS[name](vector(), RewardsPositiveAction, 1, device="cuda", learning_rate=1e-2).learn(1024)
    assert next(agent.model.parameters()).is_cuda
    agent.save(tmp_path / "agent.pt")
    loaded = type(agent).load(tmp_path / "agent.pt", device="cpu")
    assert not next(loaded.model.parameters()).is_cuda
    assert share_of_positive_actions(loaded) > 0.9


@pytest.mark.parametrize("space", ["dict", "colour last", "codes"])
@pytest.mark.parametrize("bonus", ["count", "icm"])
def test_agents_take_any_space_on_the_gpu_and_draw_their_pictures(space, bonus, gpu, tmp_path):
    common = {"bonus": bonus, "device": "cuda", "log_dir": tmp_path}
    ppo = PPO(Idle(OBSERVATION_SPACES[space], spaces.Box(-1, 1, (2,)), length=3), **common).learn(8)
    small = {"learning_starts": 4, "train_every": 4, "batch_size": 4, "replay_size": 9, "rescore_bonus": True}
    dqn = DQN(Idle(OBSERVATION_SPACES[space], length=3), **common, **small).learn(8)
    assert ppo.logger.latest["loss/bonus_value"] > 0
    assert dqn.logger.latest["loss/q"] > 0


@pytest.mark.parametrize("space", ["dict", "colour last"])
def test_dqn_sil_learns_on_the_gpu_and_opens_on_a_cpu(space, gpu, tmp_path):
    env = Idle(OBSERVATION_SPACES[space], reward=1.0)
    agent = DQNSIL(env, "simhash", device="cuda", log_dir=tmp_path, replay_size=20, **SMALL).learn(32)
    assert agent.logger.latest["loss/imitation"] > 0
    agent.save(tmp_path / "agent.pt")
    obs = env.reset()[0]
    assert DQNSIL.load(tmp_path / "agent.pt", device="cpu").predict(obs) == agent.predict(obs)


def frame_envs():
    return SyncVectorEnv([lambda: Idle(FRAMES, length=99)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)


@pytest.mark.parametrize("bonus", ["rnd", "icm", "simhash"])
def test_ppo_waits_once_a_step_and_uploads_each_observation_once(bonus, counted):
    agent = PPO(frame_envs(), bonus, device="cuda", rollout_steps=16, batch_size=8, epochs=2).learn(32)
    counted.waits = counted.uploaded_bytes = 0
    agent.learn(32)
    # Beside the steps: the last values, the bonus, its losses and the agent's.
    assert counted.waits <= 16 + 4
    assert counted.uploaded_bytes < 1.01 * 32 * 4 * 84 * 84


def test_dqn_waits_once_a_step_and_uploads_each_frame_once(counted):
    agent = DQN(
        frame_envs(), device="cuda", learning_starts=0, train_every=4, batch_size=4, replay_size=99
    ).learn(4)
    counted.waits = counted.uploaded_bytes = 0
    agent.learn(16)
    assert counted.waits <= 8 + 1
    assert (
        counted.uploaded_bytes < 1.01 * 16 * 4 * 84 * 84
    )  # these stacks are noise, so all four frames are new


@pytest.mark.parametrize("space", ["stack", "colour last", "colour first, float", "dict"])
def test_replay_enlarges_frames_on_the_gpu_as_on_the_host(space, gpu):
    codec = Codec(OBSERVATION_SPACES[space])
    kept = ShrunkFormat(Features(codec, torch.device("cuda"), side=16), codec, 16, stride=2, tensors=True)
    stacks = kept.to_stacks(codec.as_batch(codec.space.sample(), "obs")[0])
    there, here = (codec.split(kept.observations(each)) for each in ([s.cuda() for s in stacks], stacks))
    for leaf, found, expected in zip(codec.leaves, there, here, strict=True):
        assert leaf not in codec.images or found.is_cuda
        np.testing.assert_allclose(torch.as_tensor(found).cpu().numpy(), expected, strict=True, rtol=1e-6)


@pytest.mark.parametrize("bonus", [pytest.param("cts", marks=needs_triton), "simhash"])
@pytest.mark.filterwarnings("ignore:.*does not move on as a stack")
def test_dqn_sil_downloads_no_frames(bonus, counted):
    options = {"per_reward": 2} | ({"side": 5} if bonus == "cts" else {"bits": 32})
    agent = DQNSIL(frame_envs(), bonus, bonus_options=options, device="cuda", replay_size=99, **SMALL).learn(
        16
    )
    counted.largest_download = 0
    agent.learn(16)
    assert 0 < counted.largest_download < 42 * 42


def test_dropout_on_the_gpu_follows_the_seed_and_leaves_the_generator_alone(gpu):
    def trained(global_seed):
        agent = PPO(Idle(), network=joined, device="cuda", **QUICK[PPO])
        generator = torch.cuda.default_generators[0].manual_seed(global_seed)
        before = generator.get_state()
        agent.learn(64)
        assert torch.equal(generator.get_state(), before)
        return weights(agent).cpu()

    torch.testing.assert_close(trained(1), trained(2))


def test_the_memory_of_a_dropped_agent_counts_as_free(gpu, monkeypatch):
    first, free = DQN(Idle(), device="cuda", replay_size=99), [0]
    first.cycle, held = first, weakref.ref(first.replay)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free[-1], 1 << 30))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free.append(1 << 30 if held() is None else 0))
    with pytest.raises(InputError, match="of cuda memory is free"):
        DQN(Idle(), device="cuda", replay_size=99)
    del first
    assert DQN(Idle(), device="cuda", replay_size=99).replay.size == 99


def test_a_recurrent_ppo_learns_and_predicts_on_the_device(gpu):
    agent = PPO(vector(Idle), "e3b", device="cuda", recurrent=True, rollout_steps=20, sequence_steps=8)
    assert agent.learn(200).logger.latest["loss/bonus_value"] > 0
    assert agent.predict(0, first=True) in (0, 1)


@pytest.mark.parametrize("name", ["cts", "simhash", "rnd"])
def test_only_the_newest_frame_is_uploaded(name, counted):
    bonus = make_bonus(
        name, FRAMES, spaces.Discrete(2), device="cuda", **({"side": 5} if name == "cts" else {})
    )
    stacks, counted.uploaded_bytes = np.zeros((2, 2, *FRAMES.shape), np.uint8), 0
    bonus.observe(Transitions(stacks, np.zeros((2, 2), int), stacks))
    assert 0 < counted.uploaded_bytes / 4 < 1.05 * 84 * 84


@needs_triton
def test_cts_stays_on_the_cpu_where_triton_cannot_launch(gpu, monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr("explore.kernels.context_trees_gpu.GPUContextTrees._run", launch)
    monkeypatch.setattr(cts, "_triton_launches", cts._triton_launches.__wrapped__)
    with pytest.warns(UserWarning, match="on the CPU.*C compiler"):
        bonus = builder("cts", "dict", device="cuda")()
    steps = sample_transitions(bonus)
    np.testing.assert_array_equal(bonus.observe(steps), builder("cts", "dict", device="cpu")().observe(steps))


def test_auto_leaves_forked_workers_and_small_networks_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert PPO(Idle()).device.type == "cpu"
    assert PPO(Idle(), hidden=[512]).device.type == PPO(Idle(FRAMES)).device.type == "cuda"
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    assert builder("simhash")().device.type == "cpu"


def test_a_bonus_convolves_exactly_and_puts_cudnn_back(gpu):
    cudnn, seen = torch.backends.cudnn, []

    class Watcher(Constant):
        tensors = True

        def visit(self, batch):
            seen.append((cudnn.allow_tf32, cudnn.deterministic))
            return self.reward(batch)

    bonus = Watcher(FRAMES, spaces.Discrete(2), device="cuda")
    bonus.observe(sample_transitions(bonus, steps=1, envs=1))
    assert [*seen, (cudnn.allow_tf32, cudnn.deterministic)] == [(False, True), (True, False)]
