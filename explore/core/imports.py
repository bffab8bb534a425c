"""Finding the user's own code from a "module:name" reference."""

import functools
import importlib
import pkgutil
import sys
from typing import Any

from explore.core.errors import InputError


def import_object(reference: str) -> Any:
    """The object that "package.module:name" refers to."""
    module_name, _, name = reference.partition(":")
    try:
        importlib.import_module(module_name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise InputError(f"Cannot import {module_name!r} for {reference!r}: {error}.") from error
    try:
        found = pkgutil.resolve_name(reference)
    except (AttributeError, ValueError):
        raise InputError(f"The module {module_name!r} has no {name!r}.") from None
    # A config calls what it names with values of its own, so "os:system" would run them as a command.
    home = str(getattr(found.func if isinstance(found, functools.partial) else found, "__module__", ""))
    if callable(found) and home.partition(".")[0] in sys.stdlib_module_names:
        raise InputError(f"{reference!r} is part of Python's standard library, which makes no env or bonus.")
    return found
