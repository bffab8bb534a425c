"""Training a config into a run folder, and taking a run up again."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from explore.core.errors import InputError
from explore.core.state import DamagedFile, State, save_state
from explore.logs.logger import IN_PLACE
from explore_agents.core.agent import Agent
from explore_agents.core.distributed import Ranks, launched_ranks
from explore_agents.runs.building import built_agent, completed
from explore_agents.runs.checkpoints import places_with_nan
from explore_agents.runs.config import MAY_CHANGE, ConfigSource, RunConfig
from explore_agents.runs.evaluation import evaluate_in_training
from explore_agents.runs.folder import RunFolder, config_text, locked
from explore_agents.runs.starting import init_checkpoint, new_config
from explore_agents.runs.terminal import Report, say, stop_requests
from explore_agents.runs.trust import allow, require_trust
from explore_agents.runs.user_code import changed_code

_FIRST_WAIT = 2.0  # seconds

Callback = Callable[[int, dict[str, float]], bool | None]


def train(
    config: ConfigSource | None = None,
    *,
    resume: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Train as `explore train` does, and return the run's summary with its folder under "out".

    Args:
        config: the path of a YAML file, a shipped config's name, or a dict of the same keys.
        resume: a run folder to go on with, in place of a config.
        callback: is given the step and each curve's new point, by tag, about every thousand steps. If it
            returns true, the run saves and stops.
        overrides: keys that replace the config's.
    """
    if callback is None:
        return run(config, resume, overrides)
    if not callable(callback):
        raise InputError(f"callback must be a function of the step and the metrics, not {callback!r}.")
    return run(config, resume, overrides, lambda agent, _: callback(agent.steps, dict(agent.logger.newest)))


def run(
    source: ConfigSource | None,
    resume: str | os.PathLike[str] | None,
    overrides: Mapping[str, Any],
    report: Report | None = None,
) -> dict[str, Any]:
    if resume is not None and source is not None:
        raise InputError("A resumed run reads its own config.yaml. Give a config or --resume, not both.")
    with launched_ranks() as ranks:
        if ranks.rank:
            return _follow(ranks)
        if resume is None:
            summary = _start(new_config(source, overrides), report, ranks)
        else:
            summary = _resume(RunFolder.existing(resume), overrides, report, ranks)
        ranks.broadcast(summary)
        return summary


def _follow(ranks: Ranks) -> dict[str, Any]:
    """The part of every rank but the first. It is sent the config and the state, and touches no file."""
    config = ranks.broadcast().model_copy(update={"probes": {}})
    allow(config.model_dump())  # the first rank has checked it
    with built_agent(config, None, ranks.size) as agent, stop_requests() as stop:
        start = ranks.broadcast_state()
        agent.restore(start)
        agent.learn(start["steps_to_go"], lambda _: any(ranks.all_gather(stop.is_set())))
        return dict(ranks.broadcast())


def _start(config: RunConfig, report: Report | None, ranks: Ranks) -> dict[str, Any]:
    folder = RunFolder.for_new_run(config)
    with built_agent(ranks.broadcast(config), folder.path, ranks.size) as agent:
        config = completed(config, agent)
        config_text(config)  # what cannot be written is refused before there is a folder
        allow(config.model_dump())
        if config.init is not None:
            agent.start_from(init_checkpoint(config))
        with locked(folder.path):
            folder.create(config)
            return _Training(folder, config, agent).train(report)


def _resume(
    folder: RunFolder, overrides: Mapping[str, Any], report: Report | None, ranks: Ranks
) -> dict[str, Any]:
    with locked(folder.path):
        folder.require_whole_config()
        saved_config, config = folder.read_config(), folder.read_config(overrides)
        for key in RunConfig.model_fields.keys() - {*MAY_CHANGE, "out"}:
            if getattr(config, key) != getattr(saved_config, key):
                raise InputError(
                    f"A resumed run cannot change {key!r}. It can change: {', '.join(MAY_CHANGE)}."
                )
        if config.out is not None:
            raise InputError("A resumed run stays in its folder. Leave out --out, or copy the folder first.")
        require_trust(config.model_dump(), folder.path)
        with built_agent(ranks.broadcast(config), folder.path, ranks.size) as agent:
            training = _Training(folder, config, agent)
            training.restore()
            folder.change_config({key: getattr(config, key) for key in MAY_CHANGE})
            return training.train(report)


class _Training:
    """One process's part of a run."""

    def __init__(self, folder: RunFolder, config: RunConfig, agent: Agent) -> None:
        self.folder, self.config, self.agent = folder, config, agent
        self._saved_step: int | None = None
        self._earlier_seconds = self._saved_at = 0.0
        self._started = time.perf_counter()
        self._code = config.fingerprints()
        self._placeholders = places_with_nan(agent.checkpoint(replay=False))
        """Where a new agent has NaN, which there means "none yet"."""
        self._evaluated_at = 0
        self._best = folder.checkpoints.best_return()

    def restore(self) -> None:
        folder, event_sizes = self.folder, {}
        if folder.checkpoints.paths():
            path, saved = folder.checkpoints.newest_whole(self._check, self.agent.restore)
            if self.config.steps + self.agent.env.num_envs <= self.agent.steps:
                raise InputError(
                    f"This run is at step {self.agent.steps:,} already, "
                    f"and steps is its total, not {self.config.steps:,} more."
                )
            folder.checkpoints.go_back_to(path, saved)
            self._saved_step = self.agent.steps
            self._earlier_seconds = saved["seconds"]
            event_sizes = saved["events"]
            say(f"Resuming from step {self.agent.steps:,} of {self.config.steps:,}: {path}")
            if changed := changed_code(saved.get("code", {}), self._code):
                say(f"Since then, {changed} has changed, and the run goes on with the new code.")
        elif (folder.path / "summary.json").exists():  # it is first written after the first checkpoint
            raise InputError(f"{folder.path} has lost its checkpoints. Its config.yaml can start a new run.")
        else:
            say(f"Resuming from step 0: {folder.path} has no checkpoint yet.")
            if self.config.init is not None:
                self.agent.start_from(init_checkpoint(self.config))
        folder.go_back_to(event_sizes)
        self.agent.logger.resume_from(self.agent.steps, {"curves": IN_PLACE})

    def train(self, report: Report | None) -> dict[str, Any]:
        """Train to the config's steps. SIGINT and SIGTERM save and stop."""
        self._started = time.perf_counter()
        self._evaluated_at = self.agent.steps
        with stop_requests() as stop:

            def after_each_round(agent: Agent) -> bool:
                self._evaluate_if_due()
                # The wait doubles up to its limit, so a young run loses little either.
                wait = min(max(self._saved_at, _FIRST_WAIT), self.config.checkpoint_seconds)
                if self._age - self._saved_at >= wait:
                    self._save()
                if report is not None and report(agent, self.config.steps):
                    stop.set()
                return any(agent.ranks.all_gather(stop.is_set() or self._finished))

            try:
                self._save()
                self._write_summary()  # a resumed run may have other steps
                steps = 0 if self._finished else self.config.steps - self.agent.steps
                if self.agent.ranks.size > 1:
                    self.agent.ranks.broadcast_state(self.agent.checkpoint() | {"steps_to_go": steps})
                self.agent.learn(steps, after_each_round)
                self._save()
            except BaseException as error:
                if self._saved_step is not None:
                    error.add_note(
                        f"The run is safe up to step {self._saved_step:,}. Go on with --resume {self.folder.path}"
                    )
                raise
        return {**self._write_summary(), "out": str(self.folder.path)}

    @property
    def _age(self) -> float:
        return time.perf_counter() - self._started

    @property
    def _finished(self) -> bool:
        scores = self.agent.collector.scores
        return self.config.is_finished(self.agent.steps, scores.episodes, scores.mean)

    def _evaluate_if_due(self) -> None:
        """At each multiple of `eval_every`, and at the end."""
        agent, every = self.agent, self.config.eval_every
        if every is None or not (agent.steps // every > self._evaluated_at // every or self._finished):
            return
        self._evaluated_at = agent.steps
        scores = evaluate_in_training(agent, self.config)
        agent.logger.set("eval/return", scores["episode_return"])
        agent.logger.set("eval/length", scores["episode_length"])
        agent.logger.write(agent.steps)
        if self._best is None or scores["episode_return"] >= self._best:
            saved = agent.checkpoint(replay=False) | {"eval_return": scores["episode_return"]}
            if not places_with_nan(saved) - self._placeholders:
                save_state(saved, self.folder.checkpoints.best)
                self._best = scores["episode_return"]

    def _check(self, saved: State) -> None:
        self.folder.require_trained_with(saved, self.config)
        if places := places_with_nan(saved) - self._placeholders:
            raise DamagedFile(f"It holds NaN in {min(places)}.")

    def _save(self) -> None:
        """The summary follows the checkpoint, so it never tells of steps that are not on the disk."""
        if self.agent.steps != self._saved_step:
            self.agent.logger.flush()
            saved = self.agent.checkpoint(replay=False) | {
                "seconds": self._earlier_seconds + self._age,
                "events": self.folder.event_sizes(),
                "config": config_text(self.config),
                "code": self._code,
            }
            if places := places_with_nan(saved) - self._placeholders:
                raise InputError(
                    f"After {self.agent.steps:,} steps there is NaN in {min(places)}, so no checkpoint is written. "
                    "Look for huge observations or rewards, or lower the learning rate."
                )
            self.folder.checkpoints.write(self.agent.steps, saved, self.agent.replay_buffers)
            self._saved_step, self._saved_at = self.agent.steps, self._age
            self._write_summary()

    def _write_summary(self) -> dict[str, Any]:
        scores = self.agent.collector.scores
        seconds = self._earlier_seconds + self._age
        summary = {
            "steps": self.agent.steps,
            "seconds": seconds,
            "steps_per_second": self.agent.steps / seconds,
            "episode_return": scores.mean,
            "episodes": scores.episodes,
            "first_reward_step": scores.first_reward_step,
            "finished": self._finished,
        }
        self.folder.write_summary(summary)
        return summary
