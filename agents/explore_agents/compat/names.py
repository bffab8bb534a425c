"""Where the modules, classes, attributes and keywords of release 0.1 are now. `Aliases` explains the tables."""

from explore.compat.aliases import Aliases
from explore_agents.compat.settings import RENAMED

_MOVED = {
    **{
        name: f"core.{name}"
        for name in ("agent", "collector", "deep", "environments", "settings", "space_records")
    },
    **{f"tabular.{name}": f"tabular.abstraction.{name}" for name in ("avatar", "cells", "stages")},
    "dqn.frames": "replay.frames",
    "dqn.model": "dqn.networks",
    "ppo.memory": "networks.recurrent",
    "ppo.model": "ppo.networks",
    "ppo.policies": "networks.distributions",
    "ranks": "core.distributed",
    "ring": "replay.ring",
    "tabular.migration": "compat.tabular",
}


def _from(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


def _methods(cls: str, *names: str) -> dict[str, str]:
    return {f"{cls}.{name}": f"explore_agents.compat.methods:{name}" for name in names}


def _fields(cls: str, **renamed: str) -> dict[str, str]:
    """Of a named tuple."""
    forms = (f"{cls}.{{}}", f"{cls}.__new__({{}})", f"{cls}._replace({{}})")
    return {form.format(old): new for old, new in renamed.items() for form in forms}


def _settings(cls: str, *names: str) -> dict[str, str]:
    return {f"{cls}.{name}": RENAMED[name] for name in names}


_RENAMED = {
    "core.agent": {
        **_methods("Agent", "choose", "choose_in", "note_scores", "open_episodes"),
        "Agent.__init_subclass__": "explore_agents.compat.methods:adopt",
        "Agent.checkpoint(logs)": "replay",
        "Agent.curves": "logger",
        "Agent.logs": "replay_buffers",
        "Agent.pay": "intrinsic_reward",
        "Agent.payer": "intrinsic",
    },
    "core.collector": {
        **_fields("Step", ended="done", task_reward="extrinsic_reward"),
        **_from("explore_agents.core.scores", "RECENT_EPISODES"),
        "Collector.__init__(curves)": "logger",
    },
    "core.distributed": {
        **_fields("Ranks", own="rank"),
        "Ranks.everyones": "all_gather",
        "Ranks.leaders": "broadcast",
        "Ranks.leaders_state": "broadcast_state",
        "Ranks.summed": "all_reduce",
    },
    "core.settings": {
        **_from("explore.core.options", "Count", "Positive", "Real", "Share", "Weight", "Whole"),
        **_settings("AgentSettings", "task_weight"),
    },
    "dqn.maths": _from("explore_agents.returns", "n_step"),
    "networks": {
        **_from("explore_agents.networks.encoders", "NETWORKS", "Network", "NetworkSettings", "relu"),
        "Body": "explore_agents.networks.encoders:Encoder",
    },
    "networks.distributions": {
        "Policy": "ActionDistribution",
        "policy_for": "distribution_for",
        **{
            f"{cls}.{method}(draws)": "actions"
            for cls in ("ActionDistribution", "Categorical", "Gaussian")
            for method in ("forward", "to_env")
        },
    },
    "networks.recurrent": {"Recall": "RecurrentState", "Memory.forward(recall)": "state"},
    "ppo.agent": {"PPO.policy": "distribution", "PPO.loss(recall)": "state"},
    "ppo.maths": _from("explore_agents.returns", "advantages"),
    "ppo.networks": {
        **_methods("ActorCritic", "acting", "recalling"),
        "TASK": "EXTRINSIC",
        "BONUS": "INTRINSIC",
        "ActorCritic.__init__(policy)": "distribution",
    },
    "ppo.uploads": {"Uploads.transitions(ended)": "done"},
    "replay.buffer": {
        "ReplayBuffer.add(ended)": "done",
        "ReplayBuffer.add(task_reward)": "extrinsic_reward",
        "ReplayBuffer.logs": "rings",
    },
    "replay.frames": _from("explore_agents.replay.formats", "PackedFormat", "WholeFormat"),
    "replay.ring": {"Piece": "Chunk", "Ring.pieces": "chunks", "Ring.refill(pieces)": "chunks"},
    "returns": {"advantages(ended)": "done"},
    "runs.building": _from("explore_agents.runs.agents", "AGENTS"),
    "runs.diagnosis": {
        "Play.task_reward": "extrinsic_reward",
        "Play.__init__(task_reward)": "extrinsic_reward",
    },
    "tabular.abstraction.stages": {"Lender": "explore_agents.tabular.heuristics:TransitionPrior"},
    "tabular.agent": _settings("TabularSettings", "dither", "next_life"),
    "tabular.heuristics": {
        **_settings("HeuristicSettings", "borrow", "fatal_tries", "long_odds"),
        "TransitionPrior.lend": "initialise",
        "WithHeuristics.lender": "transition_prior",
    },
    "tabular.model": {"Model.borrow": "set_prior"},
    "tabular.planning": _settings("PlannerSettings", "caution"),
    "tabular.sweeping": _fields(
        "Rule", fatal_tries="min_terminal_visits", long_odds="rare_outcome_threshold"
    ),
    "tabular.uct": {"UCT.choose_in": "explore_agents.compat.methods:search_in"},
}

ALIASES = Aliases(
    {f"explore_agents.{old}": f"explore_agents.{new}" for old, new in _MOVED.items()},
    {f"explore_agents.{module}": names for module, names in _RENAMED.items()},
)
