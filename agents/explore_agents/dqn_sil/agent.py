"""DQN-SIL's loop: choose who acts, store the step, and learn while the env moves."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from explore.bonuses.composite import leaves
from explore.bonuses.registry import BonusChoice
from explore.core.arrays import NumpyArray, map_tree, to_numpy, to_tensor
from explore.core.errors import InputError
from explore.core.schedule import AUTO, Coefficient
from explore.core.seeding import seeded_weights
from explore.core.state import Saved, snapshot
from explore.networks.layers import is_frame
from explore.wrappers.base import find_wrapper
from explore_agents import choice
from explore_agents.core.collector import Step
from explore_agents.core.masks import masked
from explore_agents.core.off_policy import OffPolicyAgent
from explore_agents.core.policy import Policy, repeated
from explore_agents.dqn_sil import losses
from explore_agents.dqn_sil.acting import HeldActions, ReturnThenExplore
from explore_agents.dqn_sil.losses import Scales
from explore_agents.dqn_sil.networks import Heads, ImitationPolicy, LivesDisplay, Network
from explore_agents.dqn_sil.rarity import Rarity
from explore_agents.dqn_sil.replay import Sampler, TargetCache
from explore_agents.dqn_sil.settings import FIXED, DQNSILSettings
from explore_agents.networks.encoders import NETWORKS
from explore_agents.replay.buffer import ReplayBuffer, Sequences, mask_fields
from explore_agents.replay.formats import ShrunkFormat, as_transitions, why_not_rescorable
from explore_agents.replay.priorities import Priorities

_FIELDS = {
    "action": np.int64,
    "extrinsic": np.float32,
    "bonus": np.float32,  # raw, as it was when the step was taken
    "padding": np.float32,  # replay is saved as bytes, and earlier formats had a field here
    "rewards_before": np.int32,
    "reward_count": np.int32,
    "on_policy": bool,
    "life_lost": bool,
    "terminated": bool,
    "done": bool,
}


class DQNSIL(OffPolicyAgent):
    """DQN with self-imitation, for Discrete actions.

    A Q head follows the bonus and explores. A policy imitates whatever led to reward, and improves on it
    by the task's action values. It leads training episodes back to where the rewards ran out, and is what
    `predict` uses.
    """

    stateful: ClassVar[Saved] = {
        name: name for name in ("model", "target", "sampler", "scales", "lives_display")
    } | {"turns": "who_acts"}
    settings_class = DQNSILSettings
    settings: DQNSILSettings
    format: ShrunkFormat
    _first: NumpyArray
    _reward_count: NumpyArray
    _novelty: NumpyArray
    default_envs = 32
    normalize_by_default = False

    @classmethod
    def chosen_beta(cls, given: Coefficient | None, for_atari_score: bool) -> Coefficient | None:
        return FIXED.beta if given in (None, AUTO) else given

    def bonus_defaults(self, bonus: BonusChoice) -> dict[str, Any]:
        return {"per_reward": FIXED.reward_counts, "side": NETWORKS["small"].side}

    def defaults_for(self, pixels: bool, network: str) -> dict[str, Any]:
        atari = self.plays_atari
        return {
            "clip_reward": False,
            "log_reward": atari,
            "action_repeat": 2 if atari else 1,
            "stall_steps": 100 if atari else None,
            "network": "small" if pixels else "mlp",
            "hidden": [128, 128] if network == "mlp" else None,
            "replay_size": 1_000_000 if pixels else 200_000,
            "learning_starts": 4000 if pixels else 1000,
            "train_every": 32 if pixels else 16,
            "batch_size": 96,
            "target_every": 3000 if pixels else 1000,
            "learning_rate": 6e-4,
        }

    def build(self) -> None:
        super().build()
        if self.intrinsic is not None and self.intrinsic.normalize:
            raise InputError("DQNSIL scales the bonus itself, by its recent mean. Leave out normalize.")
        actions, self._first_action = self.discrete_actions()
        settings, envs = self.settings, self.env.num_envs
        self.action_repeat = settings.action_repeat
        if self.mask_width and self.action_repeat > 1:
            raise InputError(
                "With action_mask, set action_repeat to 1: a held action may stop being allowed."
            )
        whole, side = self.collector.decoder.observations, settings.architecture.side
        parts = [] if self.bonus is None else leaves(self.bonus)
        tensors = any(part.tensors and part.device.type == "cuda" for part in parts)
        self.format = ShrunkFormat(self.features, whole, side, self.action_repeat, tensors)
        blank = self.blank_stacks()
        size = settings.replay_size if self.can_learn else 1
        fields = _FIELDS | mask_fields(self.mask_width, "mask", "next_mask")
        self.replay = ReplayBuffer(blank, size, fields, self.device, Priorities.BYTES_PER_SLOT)
        self.sampler = Sampler(self.replay, self.random)
        self.rarity = Rarity(self.replay, self.random)
        self.scales = Scales(envs, settings.gamma)
        self._rescores = (
            settings.rescore_bonus and self.bonus is not None and not why_not_rescorable(self.bonus)
        )
        with seeded_weights(self.seed, "dqn-sil"):
            shapes = [tuple(part.shape[1:]) for part in self.format.inputs(blank)]
            self.model = Network(shapes, actions, settings).to(self.device)
        self.target = copy.deepcopy(self.model).requires_grad_(False).eval()
        self.optimiser = self.optimiser_for(self.model)
        self.lives_display = LivesDisplay(envs, shapes[0][1:]) if is_frame(shapes[0]) else None
        self.who_acts = ReturnThenExplore(envs, settings, self.random)
        self._held = HeldActions(envs, actions, settings, self.random)
        self._losses: list[torch.Tensor] = []
        self._has_background = False
        self._wrapper = find_wrapper(self.env)
        self._start_afresh()

    def restore(self, saved: Mapping[str, Any]) -> None:
        # Earlier releases saved none without hide_lives.
        display = saved["state"]["lives_display"] or snapshot(self.lives_display)
        super().restore({**saved, "state": {**saved["state"], "lives_display": display}})
        if self.can_learn:
            self.sampler.match_replay()
        self._start_afresh()

    def get_policy(self) -> Policy:
        """The target network's: being an average over many updates, it plays more steadily."""
        seen = ShrunkFormat(
            self.features, self.observations, self.settings.architecture.side, self.action_repeat
        )
        policy = ImitationPolicy(
            seen, self.target, self.settings.temperature, self._first_action, self.mask_width
        )
        return repeated(policy, self.action_repeat)

    def take_policy(self, saved: Mapping[str, Any]) -> None:
        super().take_policy(saved)
        if self.lives_display is not None and saved["state"]["lives_display"] is not None:
            self.lives_display.load_state_dict(saved["state"]["lives_display"])
        self._has_background = True

    def act(self) -> None:
        frames = self.current_frames()
        if not (self.steps or self._has_background):
            # An episode's first stack may be padded with zeros, so its newest frame stands for all.
            still = [stack[:, -1:].expand_as(stack) for stack in self.replay.frames.take(frames)]
            for network in (self.model, self.target):
                network.encoder.set_background(self.format.inputs(still))
        self.who_acts.start(self._first)
        self._held.start(self._first)
        on_policy = self.who_acts.on_policy(self._reward_count)
        with self.acting():
            mask = self.collector.mask
            action = self._actions(frames, on_policy, mask)
            sent = action + self._first_action
            step = merged([self.step_envs(sent, meanwhile=self.train) for _ in range(self.action_repeat)])
            reward_count = step.transitions.reward_count[0]
            rewarded = reward_count > self._reward_count
            self.who_acts.note(reward_count, rewarded, step.life_lost, on_policy, self._novelty)
            if (stalled := self.who_acts.stalled & ~step.done).any():
                step = step._replace(done=step.done | self.collector.truncate(stalled))
            self._remember(
                step, frames, action=action, on_policy=on_policy, **({} if mask is None else {"mask": mask})
            )
        self._first = step.done | self._first & ~step.transitions.valid[0]
        self._reward_count = reward_count * ~self._first
        self.logger.add("policy/on_policy", on_policy)

    def train_once(self, number: int) -> None:
        """Targets and updates alternate, so that each is about as long as the env's step that it overlaps."""
        settings = self.settings
        with self.learning():
            if number % 2:
                self.update()
            else:
                targets = FIXED.targets_per_row * settings.batch_size
                sequences = max(1, round(targets / settings.sequence_steps))
                self.add_targets(self.sampler.draw(sequences, settings.sequence_steps))

    @torch.no_grad()
    def add_targets(self, batch: Sequences) -> None:
        records = batch.records
        mask = batch.mask
        bonus = batch.records["bonus"]
        if self._rescores and self.bonus is not None:
            with self.timers.phase("bonus"):
                steps = as_transitions(records, mask, self.replayed, self._first_action)
                bonus = to_numpy(self.bonus.score(steps)).T
        novelty = self._novelty_of(bonus * self.rarity(records["next_obs"]), records["life_lost"])
        counts = np.concatenate([records["rewards_before"][:1], records["reward_count"]])
        heads = self._heads(self.target, self.inputs(batch.states.reshape(counts.size, -1)), counts.ravel())
        extrinsic = self.scales.extrinsic(records["extrinsic"])
        # A routine reward would draw the Q head to the same door every time.
        routine = self.sampler.successes.are_routine(records["reward_count"])
        rare = extrinsic.clip(0) * ~routine
        q_rewards = self._beta * novelty.clip(max=FIXED.most_novelty) + self.settings.q_extrinsic_coef * rare
        # Once the furthest reward is routine, only risk finds more: safe rooms would hold a careful Q head.
        spare_lives = routine & (records["reward_count"] >= self.who_acts.most_rewards)
        targets, surprise = losses.targets(batch, heads, q_rewards, extrinsic, spare_lives, self.settings)
        # Surprise draws replay back along the way to a discovery, one sequence after another.
        self.sampler.prioritize(batch.slots[mask], (novelty + surprise / FIXED.beta)[mask])
        self._cache.ring.add(mask, **targets, **{name: records[name] for name in self._replayed_fields})

    @torch.enable_grad()
    def update(self) -> None:
        uniform = self._cache.draw(self.settings.batch_size, self.replay.frames.holds, self.random)
        numbers = self.sampler.successful(int(FIXED.cloned_share * self.settings.batch_size))
        successes = self.replay.records[numbers % self.replay.size]
        cloned = np.zeros(len(successes), uniform.dtype)
        for name in self._replayed_fields:
            cloned[name] = successes[name]
        if len(uniform):
            rows = np.concatenate([uniform, cloned])
            heads = self._heads(self.model, self.inputs(rows["obs"]), rows["rewards_before"])
            loss, terms = losses.loss(heads, rows, len(uniform), self.settings)
            self.optimiser.minimize(loss)
            self._losses.append(terms)

    def refresh_target(self, since: int) -> None:
        share = min(1.0, (self.steps - since) / self.settings.target_every)
        for target, weight in zip(self.target.parameters(), self.model.parameters(), strict=True):
            target.lerp_(weight.detach(), share)
        if self.settings.has_custom_network:  # which may have batch statistics
            for copied, buffer in zip(self.target.buffers(), self.model.buffers(), strict=True):
                copied.copy_(buffer)

    def end_round(self) -> None:
        self.rarity.resample()
        if self.lives_display is not None:
            hidden = to_tensor(self.lives_display.pixels() & self.settings.hide_lives, self.device)
            for network in (self.model, self.target):
                network.encoder.hide(0, hidden)
        history, self._losses = self._losses, []
        self.log_losses(losses.TERMS, history)
        self.logger.set("policy/most_rewards", self.who_acts.most_rewards)

    def _start_afresh(self) -> None:
        envs, settings = self.env.num_envs, self.settings
        self._first = np.ones(envs, bool)
        self._reward_count = np.zeros(envs, int)
        self._novelty = np.zeros(envs)
        self.rarity.resample()
        size = FIXED.cached_batches * max(settings.batch_size, settings.sequence_steps)
        self._cache = TargetCache(size, self.replay.frames.width, self.discrete_actions()[0], self.mask_width)
        self._replayed_fields = ("obs", "action", "rewards_before", *mask_fields(self.mask_width, "mask"))

    @torch.no_grad()
    def _actions(self, frames: NumpyArray, on_policy: NumpyArray, mask: NumpyArray | None) -> NumpyArray:
        heads = self._heads(self.target, self.inputs(frames), self._reward_count)
        policy = (losses.allowed_logits(heads.logits, mask) / self.settings.temperature).softmax(dim=1)
        q, probabilities = to_numpy(torch.stack([heads.q, policy]))
        q = masked(q, mask)
        exploring = self._held.choose(choice.greedy(q, self.random), on_policy, mask)
        self.logger.add("policy/value", q.max(axis=1))
        return np.where(on_policy, choice.draw(probabilities, self.random), exploring)

    def _remember(self, step: Step, frames: NumpyArray, **fields: NumpyArray) -> None:
        valid, count = step.transitions.valid[0], step.transitions.reward_count[0]
        reward = step.extrinsic_reward
        next_frames = self.store_frames(step)
        if self.lives_display is not None and not self.lives_display.settled:
            assert self._open is not None  # the host's copy of the frames just stored
            newest = self.features.unpack(self.format.packed(self._open[0]), self.dtype)[0][:, -1]
            self.lives_display.add(to_numpy(255 * newest), self._first, step.life_lost)
        bonus = self._observe(step, frames, next_frames)
        extrinsic = np.sign(reward) * np.log1p(np.abs(reward)) if self.settings.log_reward else reward
        added = self.store(
            step,
            obs=frames,
            next_obs=next_frames,
            extrinsic=extrinsic,
            bonus=bonus,
            rewards_before=self._reward_count,
            reward_count=count,
            life_lost=step.life_lost,
            terminated=step.terminated,
            **fields,
        )
        self.scales.add_reward(extrinsic * valid, self._first)
        bonus = bonus * self.rarity(next_frames)
        self.scales.add_bonus(bonus[valid & ~step.life_lost])
        self._novelty = self._novelty_of(bonus, step.life_lost)
        self.sampler.prioritize(added % self.replay.size, self._novelty[valid])
        numbers = np.zeros(len(valid), np.int64)
        numbers[valid] = added
        # A policy that imitated the steps in which it got nowhere would learn to wait for the Q head.
        gave_up = fields["on_policy"] & ~self.who_acts.on_policy(count)
        cut = step.done | step.life_lost | gave_up | ~valid
        self.sampler.successes.add(numbers, reward * valid, count, cut)
        self.sampler.successes.end_episodes(step.done | ~valid, self.replay.ring.start)
        self.logger.add("bonus/novelty", self._novelty[valid].clip(max=FIXED.most_novelty))

    def _observe(self, step: Step, frames: NumpyArray, next_frames: NumpyArray) -> NumpyArray:
        """The raw bonus of a step, [N]."""
        if self.intrinsic is None:
            return np.zeros(len(frames)) if step.wrapped_bonus is None else step.wrapped_bonus
        steps = dataclasses.replace(step.transitions, first=self._first[None] & step.transitions.valid)
        if self._rescores:  # the bonus must know the frames as replay will show them
            obs = map_tree(lambda rows: rows[None], self.replayed(frames))
            next_obs = map_tree(lambda rows: rows[None], self.replayed(next_frames))
            steps = dataclasses.replace(steps, obs=obs, next_obs=next_obs)
        self.intrinsic_reward(steps)
        return np.asarray(self.intrinsic.last_raw[0])

    @property
    def _beta(self) -> float:
        if self.intrinsic is not None:
            return self.intrinsic.beta_now
        chosen = None if self._wrapper is None else self._wrapper.chosen_beta
        return FIXED.beta if chosen is None else chosen

    def _novelty_of(self, bonus: NumpyArray, life_lost: NumpyArray) -> NumpyArray:
        """Novelty also sets priorities, so a coefficient of 0 has to switch it off here."""
        return np.asarray(self.scales.novelty(bonus) * (~life_lost & (self._beta != 0)))

    def _heads(self, network: Network, inputs: list[torch.Tensor], reward_count: NumpyArray) -> Heads:
        with self.computing():
            heads: Heads = network(inputs, to_tensor(reward_count.astype(np.int64), self.device))
        return heads


def merged(steps: Sequence[Step]) -> Step:
    """Rewards are added up, and a row stops where its episode ends.

    What is left of the action then falls in the next episode, before that one's first observation.
    """
    step = steps[0]
    for later in steps[1:]:
        step = _extended(step, later)
    return step


def _extended(step: Step, later: Step) -> Step:
    going = ~step.done
    assert step.transitions.reward_count is not None

    def newest(old: NumpyArray, new: NumpyArray) -> NumpyArray:
        """Of two [1, N, ...]."""
        return new if going.all() else np.where(going.reshape(1, -1, *[1] * (new.ndim - 2)), new, old)

    transitions = dataclasses.replace(
        step.transitions,
        next_obs=map_tree(newest, step.transitions.next_obs, later.transitions.next_obs),
        reward_count=newest(step.transitions.reward_count, later.transitions.reward_count),
    )
    wrapped = step.wrapped_bonus
    if wrapped is not None and later.wrapped_bonus is not None:
        wrapped = wrapped + going * later.wrapped_bonus
    return later._replace(
        transitions=transitions,
        extrinsic_reward=step.extrinsic_reward + going * later.extrinsic_reward,
        wrapped_bonus=wrapped,
        terminated=step.terminated | going & later.terminated,
        life_lost=step.life_lost | going & later.life_lost,
        done=step.done | later.done,
        score=np.where(going, later.score, step.score),
    )
