"""Sums and products of bonuses, written as text such as "count + 0.2 * e3b * rnd"."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from explore.bonuses.composite import Product, Sum
from explore.bonuses.normalized import Normalized
from explore.core.bonus import Bonus
from explore.core.errors import InputError

_PLUS = re.compile(r"(?<![\d.][eE])\+")  # not the sign of an exponent
_NUMBER = re.compile(r"-?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?")


class Term(NamedTuple):
    weight: float
    names: list[str]


def is_formula(name: object) -> bool:
    return isinstance(name, str) and ("+" in name or "*" in name)


def parse_formula(text: str) -> list[Term]:
    terms = []
    for term in _PLUS.split(text):
        factors = [factor.strip() for factor in term.split("*")]
        names = [name if ":" in name else name.lower() for name in factors if not _NUMBER.fullmatch(name)]
        if not names or not all(names) or set("()") & set(term):
            raise InputError(
                f"Cannot read the bonus {text!r}. Join names and weights with + and *, without brackets, "
                "as in 'count + 0.2 * rnd'."
            )
        weights = (float(factor.replace("_", "")) for factor in factors if _NUMBER.fullmatch(factor))
        terms.append(Term(math.prod(weights), names))
    return terms


def build_formula(terms: list[Term], make: Callable[[str], Bonus]) -> Bonus:
    """A term with a factor of arbitrary scale is normalised: by `IntrinsicReward` if it is alone, otherwise here."""
    parts, needs_scale = [], []
    for term in terms:
        factors = [make(name) for name in term.names]
        parts.append(factors[0] if len(factors) == 1 else Product(*factors))
        needs_scale.append(any(factor.normalize_by_default for factor in factors))
    if len(terms) == 1 and terms[0].weight == 1:
        parts[0].normalize_by_default = needs_scale[0]
        return parts[0]
    scaled = [Normalized(part) if needed else part for part, needed in zip(parts, needs_scale, strict=True)]
    return Sum(*scaled, weights=[term.weight for term in terms])
