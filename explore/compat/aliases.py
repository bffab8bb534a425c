"""Gives modules, classes and functions their old names back as they are imported, from a table."""

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from types import ModuleType
from typing import Any


@dataclass
class Aliases:
    """An import hook, for `sys.meta_path`.

    Attributes:
        moved: the new name of each old module.
        renamed: for each of today's modules, entries of these forms:
            "old": "new" or "module:new", for a name in the module;
            "Class.old": "new", "part.new" or "module:function", for an attribute;
            "function(old)": "new", for a keyword.
    """

    moved: Mapping[str, str]
    renamed: Mapping[str, Mapping[str, str]]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in self.moved:
            return ModuleSpec(name, _Moved(self.moved[name]))
        if name not in self.renamed and not any(old.rpartition(".")[0] == name for old in self.moved):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None:
            loader: Any = spec.loader
            loader.exec_module = functools.partial(self._run_and_alias, loader.exec_module)
        return spec

    def old_name(self, module: str, name: str) -> Any:
        """A module's `__getattr__`."""
        if f"{module}.{name}" in self.moved:
            return importlib.import_module(f"{module}.{name}")
        if (new := self.renamed.get(module, {}).get(name)) is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return pkgutil.resolve_name(new if ":" in new else f"{module}:{new}")

    def _run_and_alias(self, run: Callable[[ModuleType], None], module: ModuleType) -> None:
        run(module)
        vars(module)["__getattr__"] = functools.partial(self.old_name, module.__name__)
        for old, new in self.renamed.get(module.__name__, {}).items():
            path, _, keyword = old.rstrip(")").partition("(")
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, module)
            if keyword:
                _alias_keyword(owner, name, keyword, new)
            elif owners:
                _alias_attribute(owner, name, new)


class _Moved(Loader):
    """The old name stands for the very same module, so pickles and patches reach it too."""

    def __init__(self, new: str) -> None:
        self._new = new

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._new)


def _alias_keyword(owner: Any, name: str, old: str, new: str) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def aliased(*args: Any, **keywords: Any) -> Any:
        if old in keywords:
            keywords[new] = keywords.pop(old)
        return function(*args, **keywords)

    vars(aliased)["old_keywords"] = {*getattr(function, "old_keywords", ()), old}
    setattr(owner, name, staticmethod(aliased) if name == "__new__" else aliased)


def _alias_attribute(cls: Any, old: str, new: str) -> None:
    if old == "__init_subclass__":
        _on_subclassing(cls, pkgutil.resolve_name(new))
    elif ":" in new:
        setattr(cls, old, pkgutil.resolve_name(new))
    elif inspect.isfunction(found := getattr(cls, new, None)) or isinstance(found, property):
        # A subclass may override either name, and call `super()` by it.
        _on_subclassing(cls, functools.partial(_copy_override, source=old, target=new))
        _on_subclassing(cls, functools.partial(_copy_override, source=new, target=old))
        for each in _family(cls):
            _copy_override(each, new, old)
    else:
        *parts, last = new.split(".")

        def assign(self: Any, value: Any) -> None:
            setattr(functools.reduce(getattr, parts, self), last, value)

        setattr(cls, old, property(attrgetter(new), assign))


def _on_subclassing(cls: Any, prepare: Callable[[type], None]) -> None:
    own = vars(cls).get("__init_subclass__")

    def hook(subclass: Any, /, **keywords: Any) -> None:
        prepare(subclass)
        (own.__get__(None, subclass) if own else super(cls, subclass).__init_subclass__)(**keywords)

    cls.__init_subclass__ = classmethod(hook)


def _copy_override(cls: type, source: str, target: str) -> None:
    nearest = next(vars(base) for base in cls.__mro__ if source in vars(base) or target in vars(base))
    if target not in nearest:
        setattr(cls, target, nearest[source])


def _family(cls: Any) -> list[type]:
    return [cls, *(each for subclass in cls.__subclasses__() for each in _family(subclass))]
