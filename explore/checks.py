"""Checks that a user's bonus or density model keeps its contract."""

import copy
import inspect
import io
import random
import subprocess
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import cloudpickle
import numpy as np
import torch

from explore.bonuses.composite import Normalized, leaves
from explore.bonuses.counting import CountingBonus, DensityCounter, DensityModel
from explore.core.arrays import NumpyArray, Tree, map_tree, to_numpy, to_tensor
from explore.core.bonus import Bonus
from explore.core.errors import InputError, ReadingWarning
from explore.core.transitions import Transitions
from explore.spaces import Codec


class BonusCheckError(AssertionError):
    """A bonus breaks one of the laws. The message says which, and how."""


def check_bonus(
    bonus: Bonus | Callable[[], Bonus],
    steps: Transitions | None = None,
    *,
    tolerance: float = 1e-4,
    new_process: bool = True,
) -> None:
    """Raise `BonusCheckError` if a bonus breaks a law. The bonus given is not changed.

    Args:
        bonus: a bonus, or a function that builds one, in which case building is checked too.
        steps: NumPy transitions of at least 4 steps of 2 envs. By default, drawn from the spaces.
        tolerance: the relative error allowed between batch sizes.
        new_process: load the state in a new interpreter, which takes a few seconds. Only that
            finds state which depends on the process, such as keys made by `hash()`.
    """
    globals_before = _globals()
    built = bonus if isinstance(bonus, Bonus) or not callable(bonus) else _built(bonus)
    if not isinstance(built, Bonus):
        raise InputError(f"check_bonus takes a Bonus or a function that builds one, not {built!r}.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReadingWarning)
        checker = _Checker(built, sample_transitions(built) if steps is None else steps, tolerance)
        checker.inputs_are_left_alone()
        unchanged = _same(globals_before, _globals())
        _require(5, unchanged, "a global random generator or the thread count changed")
        checker.batches_equal_single_steps()
        checker.invalid_rows_do_nothing()
        if built.episodic and not built.lifelong:
            checker.episodes_are_apart()
        checker.queries_change_nothing()
        checker.state_resumes(new_process)
        checker.bad_input_is_refused()
        checker.normalising_is_bounded()


def _built(build: Callable[[], Bonus]) -> Bonus:
    try:
        inspect.signature(build).bind()
    except TypeError:
        raise InputError(
            f"check_bonus calls {build!r} without arguments. Pass a bonus built for your spaces."
        ) from None
    return build()


class _Checker:
    def __init__(self, bonus: Bonus, steps: Transitions, tolerance: float) -> None:
        self.original, self.tolerance = bonus, tolerance
        shape = bonus.actions.split(steps.action)[0].shape[:2]
        self.steps = Transitions(
            obs=bonus.observations.join(bonus.observations.split(steps.obs)),
            action=steps.action,
            next_obs=bonus.observations.join(bonus.observations.split(steps.next_obs)),
            first=np.zeros(shape, bool) if steps.first is None else steps.first,
            valid=np.ones(shape, bool) if steps.valid is None else steps.valid,
            reward_count=np.zeros(shape, int) if steps.reward_count is None else steps.reward_count,
            reward=np.zeros(shape),
        )
        # Most laws are tested on a bonus that has been updated once and has rows waiting for the next.
        self._used = self.fresh()
        self._used.observe(self.steps_copy())
        self._used.update()
        self._used.observe(self.steps_copy())

    def fresh(self) -> Bonus:
        return copy.deepcopy(self.original)

    def used(self) -> Bonus:
        return copy.deepcopy(self._used)

    def steps_copy(self) -> Transitions:
        return map_fields(np.array, self.steps)

    def require_close(self, law: int, first: Any, second: Any, fault: str) -> None:
        first, second = to_numpy(first), to_numpy(second)
        slack = self.tolerance * np.abs(second[np.isfinite(second)]).max(initial=0) / 100
        _require(law, np.allclose(first, second, rtol=self.tolerance, atol=slack), fault)

    def batches_equal_single_steps(self) -> None:
        for start in (self.fresh, self.used):
            whole, stepwise = start().observe(self.steps), start()
            parts = [stepwise.observe(_part(self.steps, np.s_[t : t + 1])) for t in range(len(whole))]
            fault = "one [T, N] call differs from T calls of [1, N]"
            self.require_close(1, np.concatenate(parts), whole, fault)
        from_tensors = self.used().observe(map_fields(to_tensor, self.steps_copy()))
        kinds: Any = (type(whole), whole.dtype, type(from_tensors), from_tensors.dtype, whole.shape)
        expected = (np.ndarray, np.float32, torch.Tensor, torch.float32, self.steps.valid.shape)
        _require(1, kinds == expected, "rewards are not float32 [T, N] of the same kind as the input")
        self.require_close(1, from_tensors, whole, "tensors get another bonus than NumPy arrays")

    def invalid_rows_do_nothing(self) -> None:
        clean, dirty = self.steps_copy(), self.steps_copy()
        clean.valid[1, 0] = dirty.valid[1, 0] = False
        invalid = ~dirty.valid

        def corrupt(array: NumpyArray) -> None:
            array[invalid] = np.nan if array.dtype.kind == "f" else np.roll(array, 1, axis=0)[invalid]

        map_tree(corrupt, (dirty.obs, dirty.action, dirty.next_obs))
        dirty.first[invalid] ^= True
        bonuses = _continue(self.used(), dirty)
        _require(2, not bonuses[:, invalid].any(), "an invalid row got a bonus")
        expected = _continue(self.used(), clean)
        _require(2, _same(bonuses, expected), "what an invalid row holds changed the bonus")

    def episodes_are_apart(self) -> None:
        middle = len(self.steps.valid) // 2
        plain = self.steps_copy()
        plain.first[middle], plain.valid[middle] = True, True
        other = map_fields(np.array, plain)

        def rewrite(array: NumpyArray) -> None:
            array[:middle, 0], array[:, 1:] = array[-1, 0], array[::-1, :1].copy()

        map_tree(rewrite, (other.obs, other.action, other.next_obs))
        first, second = (self.used().observe(steps)[middle:, 0] for steps in (plain, other))
        self.require_close(2, first, second, "an episode's bonus depends on other envs or earlier episodes")

    def queries_change_nothing(self) -> None:
        bonus = self.used()
        before = bonus.state_dict()
        counts = self._counts(bonus)
        if not bonus.episodic:
            scores = bonus.score(self.steps)
            for time, env in np.argwhere(self.steps.valid)[[0, -1]]:
                alone = self.used().observe(_part(self.steps, np.s_[time : time + 1, env : env + 1]))
                fault = "score is not what observe gives a row alone"
                self.require_close(3, scores[time, env], alone[0, 0], fault)
        unchanged = _same(before, bonus.state_dict())
        unchanged &= _same(_continue(copy.deepcopy(bonus), self.steps), _continue(self.used(), self.steps))
        _require(3, unchanged, "score or pseudo_count changed the bonus")
        bonus.update()
        _require(3, _same(counts, self._counts(bonus)), "update changed a count")

    def state_resumes(self, new_process: bool) -> None:
        bonus, file = self.used(), io.BytesIO()
        state = bonus.state_dict()
        expected = _continue(bonus, self.steps)
        torch.save(state, file)  # only now, to catch a state that shares memory with the bonus
        job = (self.fresh(), file.getvalue(), self.steps, torch.get_num_threads())
        resumed = _resume_in_new_process(job) if new_process else _resume(*job)
        _require(4, not isinstance(resumed, str), f"the state does not load: {resumed}")
        fault = "a loaded bonus continues differently, so some state is missing from `stateful`"
        _require(4, _same(resumed, expected), fault)

    def inputs_are_left_alone(self) -> None:
        bonus, steps = self.used(), self.steps_copy()
        if not bonus.episodic:
            bonus.score(steps)
        bonus.observe(steps)
        _require(5, _same(vars(steps), vars(self.steps)), "the input was modified")
        twin = copy.deepcopy(bonus)
        map_fields(lambda array: array.fill(0), steps)
        bonus.update()
        twin.update()
        same = _same(_continue(bonus, self.steps_copy()), _continue(twin, self.steps_copy()))
        _require(5, same, "the input was kept without a copy, or the bonus draws from a global generator")

    def bad_input_is_refused(self) -> None:
        bonus = self.used()
        before, fields = bonus.state_dict(), vars(self.steps)
        time, env = np.argwhere(self.steps.valid)[-1]
        for field in ("obs", "action", "next_obs"):
            faults = {"a wrong shape": map_tree(lambda array: array[:, :-1], fields[field])}
            for value in (np.nan, np.inf):
                tree = faults[str(value)] = map_tree(lambda array: array.astype(float), fields[field])
                map_tree(lambda array, value=value: array[time, env : env + 1].fill(value), tree)
            for fault, tree in faults.items():
                try:
                    bonus.observe(Transitions(**{**fields, field: tree}))
                except ValueError:
                    _require(6, _same(before, bonus.state_dict()), f"{fault} in {field} changed the state")
                else:
                    _require(6, False, f"{fault} in {field} raised no ValueError")

    def normalising_is_bounded(self) -> None:
        time, env = np.argwhere(self.steps.valid)[0]
        same_step = map_fields(lambda array: array[np.full((8, 2), time), np.full((8, 2), env)], self.steps)
        bonus = self.fresh() if self.original.normalized else Normalized(self.fresh())
        largest = np.abs(to_numpy(bonus.observe(same_step))).max()
        _require(7, largest <= 10, f"one repeated step got {largest:g} after normalising")

    def _counts(self, bonus: Bonus) -> list[NumpyArray]:
        """Asks every part that counts. Returns the answers that `update` must not change."""
        rows, counts = _part(self.steps, self.steps.valid), []
        for part in leaves(bonus):
            if not hasattr(part, "pseudo_count"):
                _require(3, not part.counts_states, "counts_states is set, but there is no pseudo_count")
                continue
            query = (rows.next_obs, rows.action) if getattr(part, "state_action", False) else (rows.next_obs,)
            found = np.array(to_numpy(part.pseudo_count(*query)))
            if not getattr(part, "learned_keys", False):
                counts.append(found)
        return counts


def _continue(bonus: Bonus, steps: Transitions) -> NumpyArray:
    """The bonuses over the next two updates, which shows any change in its state."""
    bonuses = []
    for _ in range(2):
        bonuses.append(to_numpy(bonus.observe(steps)))
        bonus.update()
    return np.stack([*bonuses, to_numpy(bonus.observe(steps))])


def _resume(bonus: Bonus, saved: bytes, steps: Transitions, threads: int) -> NumpyArray | str:
    torch.set_num_threads(threads)
    try:
        bonus.load_state_dict(torch.load(io.BytesIO(saved), weights_only=True))
    except Exception as error:
        return repr(error)
    return _continue(bonus, steps)


_CHILD = """
import pickle, sys
replies, sys.stdout = sys.stdout.buffer, sys.stderr
sys.path[:] = pickle.load(sys.stdin.buffer)
from explore.checks import _resume
pickle.dump(_resume(*pickle.load(sys.stdin.buffer)), replies)
"""


def _resume_in_new_process(job: tuple[Any, ...]) -> NumpyArray | str:
    request: bytes = cloudpickle.dumps(sys.path) + cloudpickle.dumps(job)
    child = subprocess.run([sys.executable, "-c", _CHILD], input=request, capture_output=True, check=False)
    if child.returncode:
        return child.stderr.decode(errors="replace")
    return cast("NumpyArray | str", cloudpickle.loads(child.stdout))


def _part(steps: Transitions, index: Any) -> Transitions:
    return map_fields(lambda array: array[index], steps)


def _globals() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state(), torch.get_num_threads()  # noqa: NPY002


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, np.ndarray | torch.Tensor):
        return np.array_equal(to_numpy(first), to_numpy(second), equal_nan=True)
    return bool(first == second)


def _require(law: int, holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise BonusCheckError(f"Law {law} is broken: {fault}.")


@dataclass(frozen=True)
class DensityReport:
    """How a model behaved on the observations that it was shown.

    Attributes:
        fell: the share of steps with ρ′ < ρ. Each of those gets no bonus.
        seen_log_prob, unseen_log_prob: the mean log ρ afterwards.
        seen_above_unseen: the share of (seen, unseen) pairs in which the seen state is the more
            probable. 1 is ideal, and 0.5 means that the model cannot tell them apart.
    """

    fell: float
    seen_log_prob: float
    unseen_log_prob: float
    seen_above_unseen: float


def check_density_model(model: DensityModel | CountingBonus, seen: Tree, unseen: Tree) -> DensityReport:
    """Train a copy of `model` on the batch `seen`, in order, then compare that batch with `unseen`.

    Args:
        model: a `DensityModel`, or a bonus that has one, such as `CTS` or `PixelCNN`.
    """
    if isinstance(model, CountingBonus) and isinstance(model.counter, DensityCounter):
        seen = model.observations.checked_batch(seen, "seen")
        unseen = model.observations.checked_batch(unseen, "unseen")
        model = model.counter.models[0]
    if not isinstance(model, DensityModel):
        raise InputError(f"check_density_model takes a DensityModel or a pseudo-count bonus, not {model!r}.")
    model = copy.deepcopy(model)
    before, after = map(to_numpy, model.learn(seen))
    familiar, novel = (to_numpy(model.query(obs)[0]) for obs in (seen, unseen))
    # A tie counts half.
    ranks = [np.searchsorted(np.sort(novel), familiar, side) for side in ("left", "right")]
    return DensityReport(
        fell=float(np.mean(after < before)),
        seen_log_prob=float(familiar.mean()),
        unseen_log_prob=float(novel.mean()),
        seen_above_unseen=float(np.mean(ranks) / len(novel)),
    )


def sample_transitions(bonus: Bonus, steps: int = 8, envs: int = 3, seed: int = 0) -> Transitions:
    """A walk among five states, so that states repeat, with episode starts and reset steps."""
    rng = np.random.default_rng(seed)
    walk = rng.integers(5, size=(steps + 1, envs))
    valid = (np.arange(steps)[:, None] + 2 * np.arange(envs)) % 5 != 4
    first = np.vstack([np.ones((1, envs), bool), ~valid[:-1]])
    states = sample_values(bonus.observations, 5, rng)
    actions = sample_values(bonus.actions, steps * envs, rng)
    return Transitions(
        obs=map_tree(lambda array: array[walk[:-1]], states),
        action=map_tree(lambda array: array.reshape(steps, envs, *array.shape[1:]), actions),
        next_obs=map_tree(lambda array: array[walk[1:]], states),
        first=first,
        valid=valid,
        reward_count=(np.arange(steps)[:, None] + np.arange(envs)) // 4,
    )


def sample_values(codec: Codec, count: int, rng: np.random.Generator) -> Tree:
    """A batch drawn from the codec's space, whose own generator is left alone."""
    arrays = []
    for leaf in codec.leaves:
        space = copy.deepcopy(leaf.space)
        space.seed(int(rng.integers(2**31)))
        values = np.stack([space.sample() for _ in range(count)])
        if values.dtype.kind == "f":  # a bound of 3e38 stands for "none", and no env goes near it
            values = np.where(np.abs(values) > 1e30, rng.standard_normal(values.shape), values)
        arrays.append(values.astype(leaf.dtype))
    return codec.join(arrays)


def map_fields(function: Callable[[NumpyArray], Any], steps: Transitions) -> Transitions:
    """`function` applied to every array of `steps`."""
    fields = {name: tree for name, tree in vars(steps).items() if tree is not None}
    return Transitions(**map_tree(function, fields))
