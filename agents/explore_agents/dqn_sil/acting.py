"""How training games are played: which head acts, and the random actions that it holds."""

import numpy as np

from explore.core.arrays import NumpyArray
from explore.core.state import Stateful
from explore_agents.choice import draw
from explore_agents.dqn_sil.settings import DQNSILSettings

_PRACTICE_SHARE = 0.25
_NOVEL_EPSILON = 0.15
_MEAN_DELAY = 25  # actions that the policy goes on for after a reward that is not the last


class ReturnThenExplore(Stateful):
    """Decides, for each env, whether the policy or the Q head acts (after Ecoffet et al. 2021).

    The policy leads a game to some count of rewards, and the Q head explores from there. Half of
    the games go to the highest count yet. The others stop anywhere on the way, so that an early
    choice, such as which door to spend a key on, is made again.
    """

    stateful = ("most_rewards",)

    def __init__(self, envs: int, settings: DQNSILSettings, random: np.random.Generator) -> None:
        self._settings, self._random = settings, random
        self.most_rewards = 0
        self._explore_from, self._delay, self._waited, self._explored = np.zeros((4, envs), np.int64)
        self._allowed, self._practising = np.zeros(envs), np.zeros(envs, bool)

    def start(self, first: NumpyArray) -> None:
        """Plan the games that `first` marks."""
        count, random, most = int(first.sum()), self._random, self.most_rewards
        if not count:
            return
        targets = np.where(random.random(count) < 0.5, most, random.integers(most + 1, size=count))
        self._explore_from[first] = targets * self._settings.return_first
        self._delay[first] = (
            random.geometric(1 / _MEAN_DELAY, count) * (targets < most) * self._settings.return_first
        )
        self._waited[first] = self._explored[first] = 0
        # Most games explore briefly, and a few for long enough to reach a distant reward.
        self._allowed[first] = (self._settings.stall_steps or np.inf) * (1 + random.pareto(1.5, count))
        # Exploring games last longer, so the share is one of envs. A lone env takes turns.
        self._practising[first] = random.random(count) < _PRACTICE_SHARE * len(first) - np.flatnonzero(first)

    def on_policy(self, reward_count: NumpyArray) -> NumpyArray:
        """[N]: where the policy acts. With no reward to return to, it has some games to itself."""
        limit = np.where(reward_count < self._explore_from, self._settings.patience, self._delay)
        returning = (reward_count <= self._explore_from) & (self._waited < limit)
        return np.asarray(returning if self.most_rewards else self._practising)

    def note(
        self,
        reward_count: NumpyArray,
        rewarded: NumpyArray,
        life_lost: NumpyArray,
        on_policy: NumpyArray,
        novelty: NumpyArray,
    ) -> None:
        """Note a step. After half of the Q head's rewards, the policy goes on from where that leaves it."""
        self.most_rewards = max(self.most_rewards, int(reward_count.max()))
        # A policy that does not know the way yet must leave the Q head some lives.
        spent = life_lost * (reward_count < self._explore_from) * (self._settings.patience // 2)
        self._waited = (self._waited + 1 + spent) * ~rewarded
        fruitless = ~on_policy & (novelty < 1)
        self._explored = (self._explored + fruitless) * ~rewarded * (self.most_rewards > 0)
        if self._settings.return_first:
            hands_back = rewarded & ~on_policy & (self._random.random(len(rewarded)) < 0.5)
            self._explore_from[hands_back], self._delay[hands_back] = self.most_rewards, 0

    @property
    def stalled(self) -> NumpyArray:
        """[N]: the games that have explored known places for long enough, and should make way for another return."""
        return np.asarray(self._explored >= self._allowed)


class HeldActions:
    """εz-greedy (Dabney et al. 2021): with chance ε, hold a random action for n steps, where P(n) ∝ 1/n².

    Each game has its own ε, from `epsilon` down to its cube, and a novel observation adds to it.
    """

    def __init__(
        self, envs: int, actions: int, settings: DQNSILSettings, random: np.random.Generator
    ) -> None:
        self._actions, self._settings, self._random = actions, settings, random
        self._held, self._left = np.zeros((2, envs), np.int64)
        self._epsilon = np.zeros(envs)

    def start(self, first: NumpyArray) -> None:
        self._epsilon[first] = self._settings.epsilon ** self._random.uniform(1, 3, first.sum())
        self._left[first] = 0

    def choose(
        self, best: NumpyArray, novelty: NumpyArray, idle: NumpyArray, mask: NumpyArray | None = None
    ) -> NumpyArray:
        """`best`, except where an action is being held. None is begun where `idle`.

        An action is let go once `mask` rules it out.
        """
        random, envs = self._random, len(best)
        epsilon = self._epsilon + _NOVEL_EPSILON * np.minimum(novelty / 2, 1) ** 2
        begins = (self._left == 0) & (random.random(envs) < epsilon) & ~idle
        self._held[begins] = (
            random.integers(self._actions, size=envs) if mask is None else draw(mask, random)
        )[begins]
        self._left[begins] = np.minimum(random.zipf(2, envs), self._settings.longest_hold)[begins]
        if mask is not None:
            self._left *= mask[np.arange(envs), self._held]
        holding = self._left > 0
        self._left -= holding
        return np.where(holding, self._held, best)
