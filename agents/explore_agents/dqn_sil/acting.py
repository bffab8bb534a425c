"""How training episodes are played: which head acts, and the random actions that it holds."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore_agents.choice import draw
from explore_agents.dqn_sil.settings import FIXED, DQNSILSettings


class ReturnThenExplore(Stateful):
    """Decides, for each env, whether the policy or the Q head acts (after Ecoffet et al. 2021).

    The policy leads an episode to some count of rewards, and the Q head explores from there. Most
    episodes go to the highest count yet. The others stop anywhere on the way, so that an early
    choice, such as which door to spend a key on, is made again.
    """

    stateful = ("most_rewards",)

    def __init__(self, envs: int, settings: DQNSILSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self.most_rewards = 0
        self._explore_from, self._waited, self._explored = np.zeros((3, envs), np.int64)
        self._allowed, self._practising = np.zeros(envs), np.zeros(envs, bool)

    def start(self, first: NumpyArray) -> None:
        """Plan the episodes that `first` marks."""
        count = int(first.sum())
        rng = self._rng
        most = self.most_rewards
        if not count:
            return
        targets = np.where(rng.random(count) < FIXED.furthest_share, most, rng.integers(most + 1, size=count))
        self._explore_from[first] = targets
        self._waited[first] = self._explored[first] = 0
        # Most episodes explore briefly, and a few for long enough to reach a distant reward.
        multiples = 1 + rng.pareto(FIXED.stall_tail, count)
        self._allowed[first] = (self._settings.stall_steps or np.inf) * multiples
        # Exploring episodes last longer, so the share is one of envs. A lone env alternates.
        chances = FIXED.practice_share * len(first) - np.flatnonzero(first)
        self._practising[first] = rng.random(count) < chances

    def on_policy(self, reward_count: NumpyArray) -> NumpyArray:
        """[N]: where the policy acts. It is evaluated without help, so it practises some episodes without."""
        trying = self._practising | (self._waited < self._settings.patience)
        returning = (reward_count < self._explore_from) & trying
        return np.asarray(returning if self.most_rewards else self._practising)

    def note(
        self,
        reward_count: NumpyArray,
        rewarded: NumpyArray,
        life_lost: NumpyArray,
        on_policy: NumpyArray,
        novelty: NumpyArray,
    ) -> None:
        """Note a step. After a reward of the Q head's, the policy goes on from where that leaves it."""
        self.most_rewards = max(self.most_rewards, int(reward_count.max()))
        # A policy that does not know the way yet must leave the Q head some lives.
        spent = np.where(life_lost & (reward_count < self._explore_from), self._settings.patience // 2, 0)
        self._waited = np.where(rewarded, 0, self._waited + 1 + spent)
        if self.most_rewards:
            self._explored = np.where(rewarded, 0, self._explored + (~on_policy & (novelty < 1)))
        self._explore_from[rewarded & ~on_policy] = self.most_rewards

    @property
    def stalled(self) -> NumpyArray:
        """[N]: the episodes that have explored known places for long enough, and should make way for another return."""
        return np.asarray(self._explored >= self._allowed)


class HeldActions:
    """εz-greedy (Dabney et al. 2021): with chance ε, hold a random action for n steps, where P(n) ∝ 1/n²."""

    def __init__(self, envs: int, actions: int, settings: DQNSILSettings, rng: np.random.Generator) -> None:
        self._actions, self._settings, self._rng = actions, settings, rng
        self._held, self._left = np.zeros((2, envs), np.int64)

    def start(self, first: NumpyArray) -> None:
        self._left[first] = 0

    def choose(self, best: NumpyArray, idle: NumpyArray, mask: NumpyArray | None = None) -> NumpyArray:
        """`best`, except where an action is being held. None is begun where `idle`.

        An action is let go once `mask` rules it out.
        """
        rng, envs = self._rng, len(best)
        begins = (self._left == 0) & (rng.random(envs) < self._settings.epsilon) & ~idle
        drawn = rng.integers(self._actions, size=envs) if mask is None else draw(mask, rng)
        self._held[begins] = drawn[begins]
        self._left[begins] = np.minimum(rng.zipf(2, envs), self._settings.longest_hold)[begins]
        if mask is not None:
            self._left *= mask[np.arange(envs), self._held]
        holding = self._left > 0
        self._left -= holding
        return np.where(holding, self._held, best)
