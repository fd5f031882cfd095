"""This module tells the script's state from the inner workings of its libraries.

A script's own objects are watched in full. So is a library's object that holds only data, such as a
meter or a scheduler. An object that holds other objects of a library, such as a logger or a
trainer, is valid only in this process, and would break if it got an earlier process's attributes.
"""

import argparse
import array
import datetime
import decimal
import enum
import fractions
import functools
import inspect
import random
import re
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

SCALARS: frozenset[type] = frozenset({int, float, bool, complex, str, bytes, type(None)})
CONTAINERS = (dict, list, tuple, set, frozenset, deque, bytearray, array.array)
READERS = (DataLoader, Dataset, Sampler)
NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
CODE = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial, type)
MODULE_ATTRIBUTES = frozenset(vars(torch.nn.Module())) - {"training"}
"""Every `nn.Module` keeps its weights, submodules and hooks in these attributes."""

_IMMUTABLE: tuple[type, ...] = (
    *SCALARS,
    *(range, slice, enum.Enum, PurePath, re.Pattern, decimal.Decimal, fractions.Fraction),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
# These are libraries even where they run from a checkout.
_LIBRARIES = re.compile(r"spotwake\w*|torch|transformers|accelerate|(pytorch_)?lightning\w*")
_ITEMS_LOOKED_AT = 16
_scripts_packages = {"__main__"}


def adopt(module_globals: Mapping[str, Any]) -> None:
    """Count a module's package as the script's own, even if it is installed."""
    spec = module_globals.get("__spec__")
    package = str(spec.name if spec else module_globals.get("__name__")).partition(".")[0]
    if not _LIBRARIES.fullmatch(package):
        _scripts_packages.add(package)


def is_the_scripts(module_name: object) -> bool:
    """Return whether the module of this name is part of the script, and not of a library."""
    package = str(module_name).partition(".")[0]
    return package in _scripts_packages or _is_local(package)


def is_the_users(value: object) -> bool:
    """Return whether an object inside a library's is one that the script has put there."""
    if (kind := type(value)) is types.FunctionType:
        return is_the_scripts(value.__globals__.get("__name__"))  # type: ignore[attr-defined]
    if issubclass(kind, type):
        return is_the_scripts(value.__module__)
    if package_of(kind) in ("lightning", "pytorch_lightning"):
        return False  # its loops keep each logged value in a module
    is_given = issubclass(kind, (torch.nn.Module, *READERS))
    return is_given or is_the_scripts(kind.__module__)


def is_a_global_generator(generator: object) -> bool:
    numpy = sys.modules.get("numpy.random")
    shared = (vars(random)["_inst"], torch.default_generator, numpy and numpy.mtrand._rand)
    return any(generator is each for each in shared)


def is_the_helpers_loop(iterator: object) -> bool:
    frame = iterator.gi_frame if type(iterator) is types.GeneratorType else None
    return bool(frame and frame.f_globals.get("__name__", "").startswith("spotwake_trainer."))


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def is_immutable(kind: type) -> bool:
    numpy = sys.modules.get("numpy")
    return issubclass(kind, (*_IMMUTABLE, numpy.generic, numpy.dtype) if numpy else _IMMUTABLE)


def is_an_array(kind: type) -> bool:
    return "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].ndarray)


def is_a_generator(kind: type) -> bool:
    """Return whether this is a class of random generators that have a state."""
    kinds: tuple[type, ...] = (random.Random, torch.Generator)
    if numpy := sys.modules.get("numpy.random"):
        kinds += (numpy.Generator, numpy.RandomState, numpy.BitGenerator)
    return issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom)


def has_a_state_dict(kind: type) -> bool:
    return hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")


def attributes_of(value: object) -> dict[str, Any]:
    """Return an object's attributes and slots, without running any of its code."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        found = {}
    if not (slots := slots_of(type(value))):  # type: ignore[arg-type]
        return found if isinstance(found, dict) else {}
    found = dict(found)
    for name, slot in slots.items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return found


@functools.lru_cache(maxsize=4096)
def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: slot
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType)
    }


def watched_attributes(value: object) -> Callable[[str], bool] | None:
    """Return a test for the names of the attributes that are state, or None if none is."""
    kind, attributes = type(value), attributes_of(value)
    if issubclass(kind, torch.nn.Module):
        return _of_a_module(kind, attributes)
    if issubclass(kind, DataLoader) or (issubclass(kind, READERS) and has_a_state_dict(kind)):
        return None  # the position in the data is saved apart
    if issubclass(kind, NAMESPACES):
        return _any_name
    own, theirs = _names_in_methods(kind)  # type: ignore[arg-type]
    is_a_subclass = own is not None
    if has_a_state_dict(kind) and (is_a_subclass or not issubclass(kind, Iterable)):
        return _any_name
    librarys = [each for name, each in attributes.items() if name in theirs or not is_a_subclass]
    if (attributes or is_a_subclass) and all(map(_is_data, librarys)):
        return _any_name
    return (own - theirs).__contains__ if own else None


def _of_a_module(kind: type, attributes: dict[str, Any]) -> Callable[[str], bool]:
    others = {name: each for name, each in attributes.items() if name not in MODULE_ATTRIBUTES}
    if not (inner := [name for name, each in others.items() if not _is_data(each)]):
        return _is_not_pytorchs
    own, theirs = _names_in_methods(kind)
    if theirs.isdisjoint(inner):
        return _is_not_pytorchs
    left_alone = (theirs - (own or set()) - {"training"}) | MODULE_ATTRIBUTES
    if package_of(kind) != "torch":  # a metric's counts and sums, say
        counts = (int, float, list, torch.Tensor)
        left_alone -= {name for name, each in others.items() if type(each) in counts}
    return lambda name: name not in left_alone


def _any_name(_: str) -> bool:
    return True


def _is_not_pytorchs(name: str) -> bool:
    return name not in MODULE_ATTRIBUTES


def _is_data(value: Any, depth: int = 3) -> bool:
    """Return whether an attribute's value is anything but a library's inner object."""
    if (kind := type(value)) in SCALARS or is_immutable(kind):  # type: ignore[arg-type]
        return True
    if issubclass(kind, CONTAINERS):
        items = list(
            islice(dict.values(value) if isinstance(value, dict) else value, _ITEMS_LOOKED_AT)
        )
        return not depth or all(_is_data(item, depth - 1) for item in items)
    return (
        issubclass(kind, (torch.Tensor, torch.nn.Module, Dataset, *NAMESPACES, *CODE))
        or is_an_array(kind)
        or is_a_generator(kind)
        or is_the_scripts(kind.__module__)
    )


@functools.lru_cache(maxsize=4096)
def _names_in_methods(kind: type) -> tuple[set[str] | None, set[str]]:
    """Return the names that a subclass's methods use, and those that its library's classes use.

    A subclass is one by the script, or by another package than its base's, as TRL's trainers are.
    For any other class the first set is None.
    """
    packages = [package_of(each) for each in kind.__mro__ if not is_the_scripts(each.__module__)]
    bases = [each for each in packages if each != "torch" and each not in sys.stdlib_module_names]
    # A mixin can come after the framework's class, which is the base all the same.
    above = set(bases) - set([each for each in bases if _LIBRARIES.fullmatch(each)] or bases[-1:])
    own, theirs, is_a_subclass = set[str](), set[str](), False
    for each in kind.__mro__:
        is_own = is_the_scripts(each.__module__) or package_of(each) in above
        is_a_subclass |= is_own
        for member in list(vars(each).values()):
            methods = (member.fget, member.fset) if type(member) is property else (member,)
            for method in methods:
                if type(method) is types.FunctionType:
                    code = getattr(inspect.unwrap(method), "__code__", method.__code__)
                    (own if is_own else theirs).update(code.co_names)
    return own if is_a_subclass else None, theirs


@functools.cache
def _is_local(package: str) -> bool:
    if package in sys.stdlib_module_names or _LIBRARIES.fullmatch(package):
        return False
    about = attributes_of(sys.modules.get(package))
    if not (place := next(iter(about.get("__path__") or ()), None) or about.get("__file__")):
        return False
    return not _holds_installed_packages(Path(place).parent)


@functools.cache
def _holds_installed_packages(folder: Path) -> bool:
    is_a_site = not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
    # `sys.stdlib_module_names` leaves out some of Python's own, such as its build's settings.
    is_pythons = folder == Path(sysconfig.get_path("stdlib"))
    return is_a_site or is_pythons or any(folder.glob("*.dist-info"))
