"""PPO, top to bottom: collect a rollout, score its intrinsic rewards, estimate advantages, update."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from explore.bonuses.counting import CountingBonus
from explore.bonuses.registry import BONUSES, BonusChoice
from explore.core.arrays import NumpyArray
from explore.core.seeding import seeded_weights
from explore.spaces import Features
from explore_agents import maths
from explore_agents.core.deep import DeepAgent
from explore_agents.core.memory import require_memory
from explore_agents.core.policy import Policy
from explore_agents.networks.distributions import distribution_for
from explore_agents.ppo.actor import Actor
from explore_agents.ppo.learner import TERMS, Learner
from explore_agents.ppo.networks import EXTRINSIC, INTRINSIC, ActorCritic, PPOPolicy
from explore_agents.ppo.offset import RewardOffset
from explore_agents.ppo.rollout import BonusSteps, Rollout
from explore_agents.ppo.settings import PPOSettings

_ON_ATARI = {"gamma": 0.999, "episodic_bonus": False, "entropy_weight": 0.001}  # Burda et al. 2019


class PPO(DeepAgent):
    """PPO for discrete and continuous actions, with a value head each for extrinsic and intrinsic reward.

    With beta="auto" it has two policies. The exploiter, which the user gets, learns from the task alone. An explorer
    learns from the bonus. While some episode is far better than the exploiter's, the explorer learns from the task
    too. The exploiter becomes a copy of it if its returns are then clearly higher.
    """

    stateful = ("model", "exploiter.target_moments", "explorer", "reward_offset")
    first_explorer_share = 0.0  # the explorer's steps are lost to the exploiter
    settings_class = PPOSettings
    settings: PPOSettings
    spans_ranks = True
    bonus_update_every = 1  # the bonus is called once per rollout, so this is after every rollout

    def defaults_for(self, pixels: bool, network: str) -> dict[str, Any]:
        return {
            "rollout_steps": max(32, (2048 if pixels else 1024) // self.env.num_envs),
            "epochs": 2 if network == "small" else 4,
            "learning_rate": 2.5e-4 if network == "nature" else 1e-3,
            "normalize_observations": True,
            "normalize_values": not self.plays_atari,  # Atari's rewards have one scale already
        } | (_ON_ATARI if self._has_atari_defaults else {})

    def bonus_defaults(self, bonus: BonusChoice) -> dict[str, Any]:
        """On Atari, count afresh after each reward: a key makes old places worth a visit, and hardly shows."""
        counts = isinstance(bonus, str) and issubclass(BONUSES.get(bonus.lower(), object), CountingBonus)
        return {"per_reward": 12} if counts and self._has_atari_defaults else {}

    @property
    def _has_atari_defaults(self) -> bool:
        return self.plays_atari and self.observations.has_format_3_defaults

    def build(self) -> None:
        super().build()
        self.exploiter = self._learner(self.features, "ppo", (1, self.turns is None))
        self.model, self.optimiser = self.exploiter.model, self.exploiter.optimiser
        self.distribution = self.model.policy
        self.explorer = None
        if self.turns is not None:
            # An explorer that strays far would spoil shared statistics of the observations.
            self.explorer = self._learner(self.new_features(), "explorer", (0, 1), balances=True)
        whole = self.collector.decoder.observations
        self._bonus_steps = BonusSteps(self.intrinsic_reward, whole, self.settings.rollout_steps)
        self._require_room()
        self.rollout = Rollout(self.settings.rollout_steps)
        self.reward_offset = RewardOffset(self.env.num_envs, is_used=self.settings.reading > 6)
        upload = self.device.type == "cuda" and self.bonus is not None and self.bonus.tensors
        learners = [each for each in (self.exploiter, self.explorer) if each is not None]
        self.actor = Actor(learners, self.collector, self.dtype, upload)

    def get_policy(self) -> Policy:
        return PPOPolicy(self.features, self.model, self.mask_width)

    def take_policy(self, saved: Mapping[str, Any]) -> None:
        for learner in filter(None, (self.exploiter, self.explorer)):
            learner.adopt(saved["state"])

    def advance(self, until: int) -> None:
        with self.acting():
            self.collect(until)
        if self.rollout["valid"].any():
            values = self.actor.values(self.rollout, self.exploring)
            advantages = self.advantages(self.bonus_rewards(), values)
            with self.learning():
                self.update(advantages, values)

    def collect(self, until: int) -> None:
        self.rollout.clear()
        self._bonus_steps.clear()
        self.actor.refresh()
        while self.rollout.steps < self.settings.rollout_steps and self.steps < until:
            exploring = self.exploring.copy()
            seen = self.actor.act(exploring, self.random)
            # Ranks on unlike hardware could round their way to different actions.
            actions = seen["actions"] = self.ranks.broadcast(seen["actions"])
            step = self.step_envs(self.distribution.to_env(actions))
            if self.intrinsic is not None:
                self._bonus_steps.add(self.actor.transitions(step))
            self.reward_offset.add(step.transitions.valid[0], step.done, step.terminated)
            self.rollout.add(
                **seen,
                extrinsic_reward=step.extrinsic_reward,
                wrapped_bonus=np.zeros(len(actions)) if step.wrapped_bonus is None else step.wrapped_bonus,
                done=step.done,
                end_values=self.actor.end_values(step, exploring),
                valid=step.transitions.valid[0],
                exploring=exploring,
                handed_over=exploring != self.exploring,
            )

    def bonus_rewards(self) -> NumpyArray:
        """The rollout's intrinsic rewards, [T, N]: from the bonus, or from a wrapped env.

        The bonus remembers these steps, and is then updated.
        """
        if self.intrinsic is None:
            return np.asarray(self.rollout["wrapped_bonus"])
        return self._bonus_steps.rewards()

    def advantages(self, bonus_rewards: NumpyArray, values: NumpyArray) -> NumpyArray:
        """GAE of the extrinsic and of the intrinsic reward, [T, N, 2]. Each has its own discount and value."""
        rollout, settings = self.rollout, self.settings
        bonus_stops = rollout["done"] & (settings.episodic_bonus | rollout["handed_over"])
        extrinsic = self.reward_offset.centred(rollout["extrinsic_reward"], rollout["valid"])
        streams = {
            EXTRINSIC: (extrinsic, settings.gamma, rollout["done"]),
            INTRINSIC: (bonus_rewards, settings.bonus_gamma, bonus_stops),
        }
        estimates = [
            maths.advantages(
                rewards,
                values[..., head],
                done=done,
                end_values=rollout["end_values"][..., head],
                valid=rollout["valid"],
                gamma=gamma,
                gae_lambda=settings.gae_lambda,
            )
            for head, (rewards, gamma, done) in streams.items()
        ]
        return np.stack(estimates, axis=-1)

    def update(self, advantages: NumpyArray, values: NumpyArray) -> None:
        rollout, turns, explorer = self.rollout, self.turns, self.explorer
        estimates = advantages, advantages + values[:-1], self.ranks, self.random
        valid, exploring = rollout["valid"], rollout["exploring"]
        if turns is not None and explorer is not None:
            turns.revise()
            follows_up = turns.follow_up()
            explorer.learn_from((follows_up, 1))
            if (own := valid & exploring).any():
                size = self._batch_size(own) if follows_up else self.settings.batch_size
                terms = explorer.update(rollout, own, *estimates, size)
                self.log_losses([f"explorer_{term}" for term in TERMS], terms)
            # This repeats until the exploiter's returns catch up, so it gains from the explorer's many envs meanwhile.
            if follows_up and turns.is_explorer_ahead:
                self.exploiter.load_state_dict(explorer.state_dict())
                return  # its rows came from the policy that it no longer is
        if (own := valid & ~exploring).any():
            # Full steps on the rows of a few envs would make it drift wherever those envs are not.
            self.optimiser.learning_rate *= min(2 * float(own.sum() / valid.sum()), 1)
            self.log_losses(TERMS, self.exploiter.update(rollout, own, *estimates, self._batch_size(own)))

    def _batch_size(self, own: NumpyArray) -> int:
        """For as many gradient steps as a lone policy would take, on fewer rows each."""
        return math.ceil(self.settings.batch_size * max(own.sum() / self.rollout["valid"].sum(), 1 / 4))

    def _learner(
        self, features: Features, name: str, weights: tuple[float, float], balances: bool = False
    ) -> Learner:
        distribution = distribution_for(self.env.single_action_space, self.settings.reading)
        with seeded_weights(self.seed, name):
            model = ActorCritic(features.shapes, distribution, self.settings).to(self.device)
        return Learner(
            model, features, self.optimiser_for(model), self.settings, self.dtype, weights, balances
        )

    def _require_room(self) -> None:
        """A rollout holds the networks' inputs and outputs, and for a bonus each observation and its successor."""
        frames = self.features.shapes[: len(self.observations.images)]
        row = sum(map(math.prod, frames))
        row += sum(leaf.size * leaf.dtype.itemsize for leaf in self.observations.flats)
        row += self._bonus_steps.bytes_per_row * (self.bonus is not None)
        row += 4 * self.distribution.width + 64
        if self.can_learn:
            steps = self.settings.rollout_steps
            require_memory(steps * self.env.num_envs * row, "rollout_steps", steps, self.device)
