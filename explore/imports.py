"""Finding the user's own code from a "module:name" reference."""

import importlib
import pkgutil
from typing import Any

from explore.errors import InputError


def import_object(reference: str) -> Any:
    """The object that "package.module:name" refers to."""
    module_name, _, name = reference.partition(":")
    try:
        importlib.import_module(module_name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise InputError(f"Cannot import {module_name!r} for {reference!r}: {error}.") from error
    try:
        return pkgutil.resolve_name(reference)
    except (AttributeError, ValueError):
        raise InputError(f"The module {module_name!r} has no {name!r}.") from None
