"""The names of release 0.1, which keep working. New code needs nothing from here."""

import sys

from explore.compat.aliases import Aliases

_CORE = ("arrays", "bonus", "errors", "imports", "schedule", "seeding", "state", "transitions")

_MOVED = {
    **{f"explore.{name}": f"explore.core.{name}" for name in _CORE},
    **{f"explore.{name}": f"explore.bonuses.{name}" for name in ("capacity", "formula", "registry")},
    "explore.autoreset": "explore.boundary.autoreset",
    "explore.bonuses.counting": "explore.compat.counting",
    "explore.bonuses.embedded": "explore.bonuses.base.embedded",
    "explore.bonuses.fitted": "explore.compat.fitted",
    "explore.check": "explore.checks.bonus",
    "explore.check_density": "explore.checks.density",
    "explore.logs.curves": "explore.logs.logger",
    "explore.payer": "explore.compat.payer",
    "explore.sampling": "explore.checks.sampling",
}


def _trained(cls: str, *, pool: bool = False) -> dict[str, str]:
    """What a bonus inherited, and now has in its trainer."""
    parts = ["batch_size", "buffer", "computing", "dtype", "epochs", "minibatches", "optimiser", "random"]
    return {
        **{f"{cls}.{name}": f"trainer.{name}" for name in parts + ["pool"] * pool},
        f"{cls}.learning_rate": "trainer.optimiser.learning_rate",
        f"{cls}.fit": "update",
        f"{cls}.optimise": "explore.compat.methods:optimise",
    }


def _keyed(cls: str) -> dict[str, str]:
    own = {f"{cls}.{name}": f"counter.{name}" for name in ("offset", "sketch_megabytes", "table")}
    return own | {f"{cls}.action_keys": "explore.compat.methods:action_keys"}


def _modelled(cls: str) -> dict[str, str]:
    own = {f"{cls}.{name}": f"counter.{name}" for name in ("gain_decay", "models", "offset", "steps_learned")}
    return own | {f"{cls}.use": "explore.compat.methods:use"}


def _without(aliases: dict[str, str], name: str) -> dict[str, str]:
    return {old: new for old, new in aliases.items() if not old.endswith(f".{name}")}


_RENAMED = {
    "explore.bonuses.ae_hash": _trained("AEHash", pool=True) | _keyed("AEHash"),
    "explore.bonuses.base.embedded": _without(_trained("EmbeddedBonus"), "learning_rate"),
    "explore.bonuses.bass": _keyed("BASS"),
    "explore.bonuses.cfn": _trained("CFN", pool=True),
    "explore.bonuses.count": _keyed("Count"),
    "explore.bonuses.cts": _modelled("CTS"),
    "explore.bonuses.disagreement": _trained("Disagreement"),
    "explore.bonuses.empowerment": _trained("Empowerment", pool=True),
    "explore.bonuses.pixelcnn": _modelled("PixelCNN"),
    "explore.bonuses.pseudo_count": _modelled("PseudoCount")
    | {"DensityBonus": "explore.compat.counting:DensityBonus"},
    "explore.bonuses.rnd": _without(_trained("RND"), "learning_rate"),
    "explore.bonuses.simhash": _keyed("SimHash"),
    "explore.bonuses.vime": _trained("VIME", pool=True),
    "explore.boundary.autoreset": {"StepDecoder.step(ended)": "done"},
    "explore.core.bonus": {"Bonus.gauges": "metrics"},
    "explore.core.transitions": {"PaidOnHost": "HostTransitions"},
    "explore.logs.bonus_log": {
        "BonusLog.__init__(curves)": "logger",
        "BonusLog.add": "explore.compat.methods:add_to_log",
        "log_scaled(curves)": "logger",
        "log_task_reward": "explore.compat.payer:log_task_reward",
    },
    "explore.logs.coverage": {
        "Coverage.__init__(curves)": "logger",
        "batched_info": "explore.compat.methods:batched_info",
    },
    "explore.logs.logger": {"Curves": "Logger", "Logger.writer": "explore.compat.methods:writer"},
    "explore.models.networks": {"Layers": "torch.nn:Sequential"},
    "explore.reward": {
        "IntrinsicReward.curves": "logger",
        "IntrinsicReward.pay": "explore.compat.methods:pay",
    },
    "explore.spaces.images": {
        "Image.__init__(axes)": "layout",
        "guess_axes": "explore.spaces.layouts:guess_axes",
    },
    "explore.spaces.leaves": {"Leaf.check": "checked"},
    "explore.wrappers": {"Paying": "BonusWrapperBase"},
    "explore.wrappers.base": {
        "BonusWrapperBase.payer": "intrinsic",
        "BonusWrapperBase.task_weight": "extrinsic_coef",
        "BonusWrapperBase._attach_bonus(task_weight)": "extrinsic_coef",
    },
}

ALIASES = Aliases(_MOVED, _RENAMED)
sys.meta_path.insert(0, ALIASES)
