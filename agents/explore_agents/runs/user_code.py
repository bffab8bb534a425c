"""The user's own code in a config: naming it so that another process finds it, and noticing that it has changed."""

import ast
import functools
import hashlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from explore.bonuses.registry import BONUSES, is_formula, parse_formula, register_bonus
from explore.core.errors import InputError
from explore.core.imports import import_object
from explore.core.state import is_plain
from explore.core.unlisted import is_ours, is_users
from explore.steps.envs import layers, sub_envs
from explore_agents.core.checkpoint import code_references
from explore_agents.core.environments import make_vector_env, resolve_env_name

_parse: Callable[[bytes], ast.Module] = functools.lru_cache(ast.parse)


def reference_to(value: Any) -> Any:
    """A class or a function as the text that names it in a config. Anything else stays as it is."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return value
    return next((name for name, cls in BONUSES.items() if cls is value), None) or _reference(value) or value


def registered_classes(bonus: str) -> dict[str, str]:
    """Where each name in `bonus` that the user has registered comes from, if it can be imported."""
    found = {name: _reference(BONUSES[name]) for name in users_names(bonus) if name in BONUSES}
    return {name: reference for name, reference in found.items() if reference is not None}


def register_classes(classes: Mapping[str, str]) -> None:
    """Do in this process what `register_bonus` did in the one that wrote a config."""
    for name, reference in classes.items():
        if name not in BONUSES:
            register_bonus(name, import_object(reference))


def users_names(bonus: str) -> list[str]:
    """The names in a bonus or a formula that are not built in."""
    names = [name for term in parse_formula(bonus) for name in term.names] if is_formula(bonus) else [bonus]
    return [
        name for name in names if ":" in name or (name in BONUSES and not is_ours(BONUSES[name].__module__))
    ]


def fingerprints(bonus: str, *options: Mapping[str, Any]) -> dict[str, str]:
    """A hash of the source of each bonus, agent, network and key function of the user's, by its name.

    It covers whatever they use by name in the user's own modules. Comments and layout do not count.
    """
    hashes: dict[str, str] = {}
    for name in [*users_names(bonus), *(name for each in options for name in code_references(each))]:
        reference = name if ":" in name else f"{BONUSES[name].__module__}:{BONUSES[name].__qualname__}"
        hashes |= _hash(name, reference)
    return hashes


def env_fingerprint(env: str) -> dict[str, str]:
    """Likewise for an env's function."""
    return {} if resolve_env_name(env) in gymnasium.registry else _hash(env, env)


def built_env_fingerprint(env: str, options: Mapping[str, Any]) -> dict[str, str]:
    """A hash of the user's classes in an env as it is made, and of its registration. Source alone cannot tell them."""
    spec = gymnasium.registry.get(resolve_env_name(env))
    home = env if spec is None else spec.entry_point or spec.vector_entry_point
    module = home.partition(":")[0] if isinstance(home, str) else home.__module__
    is_library = is_ours(module) if spec is None else ":" not in env and not is_users(module, "")
    if is_library and ":" not in repr(list(options.values())):
        return {}
    try:
        with closing(make_vector_env(env, 1, options)) as made:
            stack = [layer for each in (made, *sub_envs(made)[:1]) for layer in layers(each)]
            specs = [getattr(layer, "spec", None) for layer in (*sub_envs(made)[:1], made.unwrapped)]
    except Exception:  # the run reports this itself, unless its own machine can make the env
        return {}
    seen: set[tuple[str, str]] = set()
    classes = [type(layer) for layer in stack if is_users(type(layer).__module__, "")]
    parts = {
        text
        for cls in classes
        for text in _statements_behind(sys.modules[cls.__module__], cls.__qualname__.partition(".")[0], seen)
    }
    parts |= {text for home, name in seen for text in _changes_to(sys.modules[home], name)}
    for spec in filter(None, specs):
        parts.add(
            repr(
                (
                    {key: value for key, value in spec.kwargs.items() if is_plain(value)},
                    spec.max_episode_steps,
                )
            )
        )
    return {f"the env {env}": _digest(parts)}


def changed_code(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Whose fingerprints differ, as text."""
    names = [name for name in before if now.get(name, before[name]) != before[name]]
    return " and ".join("the policy of init" if name == "init" else f"the code of {name}" for name in names)


def _hash(name: str, reference: str) -> dict[str, str]:
    home, _, path = reference.partition(":")
    with suppress(InputError):  # an option of the user's own may hold a colon and be no code
        import_object(reference)
    if home not in sys.modules or is_ours(home):
        return {}
    return {name: _digest(set(_statements_behind(sys.modules[home], path.partition(".")[0], set())))}


def _digest(statements: set[str]) -> str:
    return hashlib.sha256("\n".join(sorted(statements)).encode()).hexdigest()[:16]


def _changes_to(module: ModuleType, name: str) -> Iterator[str]:
    """Top-level statements such as `name["size"] = 3` and `name.update(...)`."""
    if not inspect.ismodule(getattr(module, name, None)):
        for statement in _top_level(module):
            if re.match(rf"{name}[.\[]", text := ast.unparse(statement)):
                yield text


def _reference(code: Any) -> str | None:
    reference = f"{code.__module__}:{code.__qualname__}"
    with suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(reference) is code:
            return reference
    return None


def _statements_behind(module: ModuleType, name: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The top-level statements that make `module.name`, and those behind each name that they use."""
    if (module.__name__, name) in seen:
        return
    seen.add((module.__name__, name))
    value = getattr(module, name, None)
    home = inspect.getmodule(value) if inspect.isclass(value) or inspect.isroutine(value) else None
    if home is not None and home is not module:
        if is_users(home.__name__, module.__name__):
            yield from _statements_behind(home, getattr(value, "__name__", name), seen)
        return
    for statement in _top_level(module):
        if name not in _names_bound(statement):
            continue
        if isinstance(statement, ast.ImportFrom):
            source = resolve_name("." * statement.level + (statement.module or ""), module.__package__)
            original = next(alias.name for alias in statement.names if (alias.asname or alias.name) == name)
            if source in sys.modules and is_users(source, module.__name__):
                yield from _statements_behind(sys.modules[source], original, seen)
        elif not isinstance(statement, ast.Import):
            yield ast.unparse(statement)
            for owner, used in _names_used(statement, module):
                yield from _statements_behind(owner, used, seen)


def _names_used(statement: ast.stmt, module: ModuleType) -> Iterator[tuple[ModuleType, str]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield module, node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            owner = getattr(module, node.value.id, None)
            if inspect.ismodule(owner) and is_users(owner.__name__, module.__name__):
                yield owner, node.attr


def _top_level(module: ModuleType) -> list[ast.stmt]:
    """Nothing, where there is no source to read, as in a notebook."""
    try:
        return _parse(Path(module.__file__ or "").read_bytes()).body
    except (AttributeError, OSError, SyntaxError, ValueError):
        return []


def _names_bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from _names_bound(child)
