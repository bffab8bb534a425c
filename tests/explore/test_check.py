"""`check_bonus` must catch each kind of broken bonus."""

import random

import numpy as np
import pytest
from gymnasium import spaces

import explore
from tests.helpers import TWO

STATES = spaces.Discrete(9)


class Tally(explore.Bonus):
    """A correct bonus, which the others each spoil in one way."""

    stateful = ("counts",)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.counts = {}

    def key(self, state):
        return int(state)

    def reward(self, batch):
        return [1 / (1 + self.counts.get(self.key(state), 0)) for state in batch.next_obs]

    def visit(self, batch):
        keys = [self.key(state) for state in batch.next_obs]
        return [1 / self.count(key) for key in keys]

    def count(self, key):
        self.counts[key] = self.counts.get(key, 0) + 1
        return self.counts[key]


class ScoresThenCounts(Tally):
    def visit(self, batch):
        given = self.reward(batch)
        super().visit(batch)
        return given


class CountsFillers(Tally):
    def observe(self, steps):
        return super().observe(explore.Transitions(steps.obs, steps.action, steps.next_obs))


class EpisodicInNameOnly(Tally):
    episodic = True


class Episodic(Tally):
    episodic = True

    def visit(self, batch):
        given = []
        for env, first, state in zip(batch.env.tolist(), batch.first, batch.next_obs.tolist(), strict=True):
            if first:
                self.counts = {key: count for key, count in self.counts.items() if key[0] != env}
            given.append(1 / self.count((env, state)))
        return given


class ScoreCounts(Tally):
    def reward(self, batch):
        given = super().reward(batch)
        self.count(-1)
        return given


class ScoreDiffers(Tally):
    def reward(self, batch):
        return np.ones(len(batch))


class UpdateCounts(explore.Count):
    def update(self):
        self.counter.table.add(self.state_keys(np.arange(9)))
        return {}


class Answers(Tally):
    counts_states = True

    def pseudo_count(self, obs):
        return np.array([self.counts.get(int(state), 0) for state in obs], np.float32)


class PromisesCounts(Tally):
    counts_states = True


class AnswerCounts(Answers):
    def pseudo_count(self, obs):
        self.count(-1)
        return super().pseudo_count(obs)


class UpdateChangesAnswers(Answers):
    def update(self):
        self.counts = {state: count + 1 for state, count in self.counts.items()}
        return {}


def second_of_a_sum(*spaces):
    return explore.Sum(explore.Count(*spaces), UpdateChangesAnswers(*spaces))


class ForgetsToSave(Tally):
    def load_state_dict(self, state):
        pass


class KeysByHash(Tally):
    def key(self, state):
        return hash(f"state {state}")


class UsesGlobalGenerator(Tally):
    def update(self):
        return {"noise": random.random()}


class ModifiesInput(Tally):
    def observe(self, steps):
        given = super().observe(steps)
        steps.obs[:] = 0
        return given


class KeepsInput(Tally):
    kept = ()

    def observe(self, steps):
        self.kept = steps.next_obs
        return super().observe(steps)

    def update(self):
        for state in np.ravel(self.kept):
            self.count(int(state))
        return {}


class ChecksTooLate(Tally):
    def observe(self, steps):
        try:
            return super().observe(steps)
        except ValueError:
            self.count(-1)
            raise


class Explodes(explore.Bonus):
    normalized = True

    def reward(self, batch):
        return np.full(len(batch), 3200)


@pytest.mark.parametrize("cls", [Tally, Episodic, Answers])
def test_a_correct_bonus_passes_and_is_left_unchanged(cls):
    bonus = cls(STATES, TWO)
    explore.check_bonus(bonus, new_process=False)
    assert bonus.counts == {}


@pytest.mark.parametrize(
    ("cls", "law"),
    [
        (ScoresThenCounts, 1),
        (CountsFillers, 2),
        (EpisodicInNameOnly, 2),
        (ScoreCounts, 3),
        (ScoreDiffers, 3),
        (UpdateCounts, 3),
        (PromisesCounts, 3),
        (AnswerCounts, 3),
        (UpdateChangesAnswers, 3),
        (second_of_a_sum, 3),
        (ForgetsToSave, 4),
        (UsesGlobalGenerator, 5),
        (ModifiesInput, 5),
        (KeepsInput, 5),
        (ChecksTooLate, 6),
        (Explodes, 7),
    ],
)
def test_a_broken_law_is_named(cls, law):
    with pytest.raises(explore.BonusCheckError, match=f"Law {law} "):
        explore.check_bonus(cls(STATES, TWO), new_process=False)


def test_state_that_depends_on_the_process_is_caught(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    with pytest.raises(explore.BonusCheckError, match=r"Law 4 .* continues differently"):
        explore.check_bonus(KeysByHash(STATES, TWO))
