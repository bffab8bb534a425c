"""Whether a bonus suits an env, judged from a few seconds of random play."""

import time
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from explore.bonuses.auto import Auto
from explore.bonuses.composite import Composite
from explore.bonuses.registry import option_defaults
from explore.core.arrays import NumpyArray
from explore.core.bonus import Bonus
from explore.core.errors import InputError
from explore.core.seeding import derive_seed
from explore.logs.logger import Logger
from explore.recipe import BonusRecipe
from explore.reward import IntrinsicReward
from explore.spaces import Numbers
from explore_agents.core.collector import Collector, Timers
from explore_agents.core.environments import make_vector_env, resolve_env_name
from explore_agents.networks.distributions import distribution_for
from explore_agents.runs.building import agent_class
from explore_agents.runs.config import RunConfig
from explore_agents.runs.user_code import register_classes
from explore_envs import is_atari

_ENVS, _UPDATE_EVERY, _FEWEST_STEPS, _HORIZON = 8, 256, 1024, 100
_OFTEN = 5  # positive rewards


class Finding(NamedTuple):
    question: str
    evidence: str
    remedy: str | None
    """What to change; None if nothing is wrong."""


class Play(NamedTuple):
    """One entry per step, in order."""

    raw: NumpyArray
    scaled: NumpyArray
    extrinsic_reward: NumpyArray
    counts: NumpyArray | None
    episodes: int
    first: NumpyArray
    changed: NumpyArray
    """Whether the step changed the observation."""


def diagnose(config: RunConfig, steps: int, seconds: float) -> tuple[int, list[Finding]]:
    """Play for `steps`, or about `seconds` if that is sooner. Returns the steps played and what they show."""
    agent = agent_class(config)
    register_classes(config.bonus_classes)
    if config.bonus == "none":
        raise InputError("There is nothing to check without a bonus. Give one with --bonus.")
    on_atari = is_atari(resolve_env_name(config.env))
    with closing(make_vector_env(config.env, _ENVS, config.env_options, seed=config.seed)) as env:
        spaces = env.single_observation_space, env.single_action_space
        has_explorer = agent.first_explorer_share is not None
        beta = agent.chosen_beta(config.beta, on_atari) if has_explorer else config.beta
        settings = {"beta": beta, "normalize": config.normalize, "update_every": _UPDATE_EVERY}
        recipe = BonusRecipe(config.bonus, config.bonus_options, **settings)
        intrinsic = recipe.build(*spaces, {"seed": config.seed, "device": config.device, **config.seen_as()})
        bonus = intrinsic.bonus.parts[0] if isinstance(intrinsic.bonus, Auto) else intrinsic.bonus
        env.action_space.seed(derive_seed(config.seed, "random play"))
        mask = config.agent_options.get("action_mask")
        collector = Collector(env, config.seed, Logger(), Timers(), action_mask=mask)
        play = _play(collector, intrinsic, steps, seconds)
    if config.agent_options.get("clip_reward", on_atari):
        play = play._replace(extrinsic_reward=play.extrinsic_reward.clip(-1, 1))
    findings = [_varies(play, bonus), _fades(play, bonus), _leaves_room(play, intrinsic)]
    if intrinsic.auto is not None and has_explorer:
        evidence = f"under a wrapper, {findings[-1].evidence}. {agent.__name__} pays it to a second policy"
        findings[-1] = Finding(findings[-1].question, evidence, None)
    if play.counts is not None:
        findings.insert(0, _repeats(play.counts, bonus))
    if isinstance(intrinsic.bonus, Auto):  # it passes on no options
        lead = f"To set its options, use --bonus {intrinsic.bonus.chosen} --beta auto."
        findings = [
            each._replace(remedy=f"{each.remedy} {lead}") if "bonus_options" in (each.remedy or "") else each
            for each in findings
        ]
    return len(play.raw), findings


def _play(collector: Collector, intrinsic: IntrinsicReward, steps: int, seconds: float) -> Play:
    rows, counts = [], []
    deadline = 0.0
    while collector.steps < _FEWEST_STEPS or (collector.steps < steps and time.monotonic() < deadline):
        step = collector.step(_random_actions(collector))
        scaled = intrinsic.observe(step.transitions)[0]
        moved, split = step.transitions, collector.decoder.observations.split
        pairs = zip(split(moved.obs), split(moved.next_obs), strict=True)
        changed = np.any([np.not_equal(*pair).reshape(len(scaled), -1).any(axis=1) for pair in pairs], axis=0)
        rows.append(np.stack([intrinsic.last_raw[0], scaled, step.extrinsic_reward, moved.first[0], changed]))
        if intrinsic.bonus.last_counts is not None:
            counts.append(intrinsic.bonus.last_counts)
        deadline = deadline or time.monotonic() + seconds  # the first step may have had to compile
    raw, scaled, extrinsic_reward, first, changed = np.hstack(rows)
    episodes = collector.scores.episodes
    return Play(
        raw,
        scaled,
        extrinsic_reward,
        np.concatenate(counts) if counts else None,
        episodes,
        first > 0,
        changed > 0,
    )


def _late(values: NumpyArray) -> NumpyArray:
    return values[len(values) * 3 // 4 :]


def _random_actions(collector: Collector) -> Any:
    space = collector.env.action_space
    if (mask := collector.mask) is None:
        return space.sample()
    choices = distribution_for(collector.env.single_action_space)
    return choices.to_env(choices.sample(choices.penalties(mask), space.np_random))


def _repeats(counts: NumpyArray, bonus: Bonus) -> Finding:
    new = np.mean(_late(counts) < 0.01)
    remedy = f"Almost every state is new, so none is preferred. {_coarser(bonus)}" if new > 0.9 else None
    return Finding("Do states repeat?", f"{new:.0%} of the late steps reached a state never seen", remedy)


def _varies(play: Play, bonus: Bonus) -> Finding:
    question = "Does it tell states apart?"
    if not play.changed.any():
        fix = "The env gives a stale observation. Make its step return the new state, in an array of its own."
        return Finding(question, "no step changed the observation", fix)
    # An episodic bonus is high on every first step, whatever it sees.
    late = _late(play.raw[~play.first] if bonus.episodic and np.mean(play.first) < 0.5 else play.raw)
    if bonus.episodic and not late.any():  # a long episode may have seen all that random play reaches
        late = play.raw[~play.first][:_FEWEST_STEPS]
    # Steps close in time are compared, or a bonus that only fades would seem to tell states apart.
    groups = late[: len(late) // 32 * 32].reshape(-1, 32)
    spread = groups.std(axis=1).mean() / max(np.abs(late).mean(), 1e-30)
    all_new = play.counts is not None and np.mean(_late(play.counts) < 0.01) > 0.9
    advice = _coarser(bonus) if all_new else _first_that_applies(_FINER, bonus)
    remedy = f"The bonus is constant, so it only rewards staying alive. {advice}" if spread < 0.01 else None
    evidence = f"neighbouring steps differ by {spread:.1%} of the mean"
    return Finding(question, evidence, remedy)


def _fades(play: Play, bonus: Bonus) -> Finding:
    if bonus.normalized or (bonus.episodic and play.counts is None):
        kind = "is renewed each episode" if bonus.episodic else "rescales itself"
        return Finding("Does it fade?", f"not by design, as it {kind}; a schedule for beta can end it", None)
    # A network's error jumps at its first update, when its inputs are first standardised.
    first = _UPDATE_EVERY if play.counts is None else 0
    # An episode may open with a still screen, so the bonus is compared with its highest.
    starts = range(first, len(play.raw) * 3 // 4, _UPDATE_EVERY)
    early = max((play.raw[start : start + _UPDATE_EVERY].mean() for start in starts), key=abs)
    late = _late(play.raw).mean()
    advice = _set(bonus, "keys") or _set(bonus, "learning_rate") if play.counts is None else _coarser(bonus)
    remedy = f"It never fades, as with noise. {advice} Or give beta a schedule.".replace("  ", " ")
    evidence = f"the raw bonus went from {early:.3g} to {late:.3g}"
    return Finding("Does it fade?", evidence, remedy if abs(late) > 0.9 * abs(early) else None)


def _leaves_room(play: Play, intrinsic: IntrinsicReward) -> Finding:
    question = "Does the task still matter?"
    horizon = min(_HORIZON, len(play.raw) / max(play.episodes, 1))
    bonuses = horizon * np.abs(_late(play.scaled)).mean()
    rewards = np.abs(play.extrinsic_reward)
    task, limit = horizon * rewards.mean(), 1
    # Where random play scores, a larger bonus only distracts. Elsewhere it has to lead the way to a goal.
    if (successes := np.count_nonzero(play.extrinsic_reward > 0)) < _OFTEN:
        task, limit = max(task, rewards.max(), 0.0 if successes else 1.0), 20
    evidence = f"{horizon:.0f} steps give {bonuses:.3g} in bonus, against {task:.3g} from the task"
    if not successes:
        evidence += " (assumed)"
    smaller = intrinsic.beta_now * task / max(bonuses, 1e-30) * limit / 20
    remedy = f"It swamps the task's reward. Try --beta {'' if intrinsic.auto else 'auto, or '}{smaller:.1g}."
    return Finding(question, evidence, remedy if bonuses > limit * task else None)


_COARSER = {
    "bins": "Set bonus_options.bins to fewer cells, such as 8, or choose what is counted with bonus_options.keys.",
    "bits": "Lower bonus_options.bits.",
    "cell": "Raise bonus_options.cell, or lower bonus_options.levels.",
    "side": "Lower bonus_options.side, or leave out a noisy entry with bonus_options.keys.",
    "keys": "Leave out a noisy entry of the observation with bonus_options.keys.",
    "learning_rate": "Raise bonus_options.learning_rate or bonus_options.epochs.",
}
_FINER = {
    "bins": "Raise bonus_options.bins, and check that what is counted keeps what changes.",
    "bits": "Raise bonus_options.bits.",
    "cell": "Lower bonus_options.cell, or raise bonus_options.levels.",
    "side": "Raise bonus_options.side, and check bonus_options.layout.",
    "keys": "Check that bonus_options.keys and bonus_options.layout keep what changes.",
}


def _coarser(bonus: Bonus) -> str:
    if "downscale" in (options := _options(bonus)) and "key" in options and bonus.observations.images:
        return "Lower bonus_options.downscale, choose what is counted with key=, or use --bonus cts."
    return _first_that_applies(_COARSER, bonus)


def _set(bonus: Bonus, option: str) -> str:
    return _COARSER[option] if option in _options(bonus) else ""


def _first_that_applies(advice: dict[str, str], bonus: Bonus) -> str:
    return next(
        (text for option, text in advice.items() if option in _options(bonus)),
        "Check each bonus of the formula alone, to see which needs changing."
        if isinstance(bonus, Composite)
        else "Try another --bonus.",
    )


def _options(bonus: Bonus) -> set[str]:
    """The bonus's options that can change something on this env."""
    codec = bonus.observations
    options = option_defaults(type(bonus))
    has_bins = "key" in options or any(isinstance(leaf, Numbers) for leaf in codec.leaves)
    idle = {"side": not codec.images, "keys": len(codec.leaves) < 2, "bins": not has_bins}
    return {option for option in options if not idle.get(option)}
