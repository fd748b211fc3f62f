"""The kinds of patch, and the check of a library's code that each makes before it changes it.

A patch names words that the function must use: parameters, globals, attributes and strings. It
stands aside if the function mentions webgpu, or a word that shows it to serve any accelerator.
"""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any, TypeVar

from .._torch.layout import DEVICE_TYPE

Advice = TypeVar("Advice", bound=Callable[..., Any])


class UnexpectedCode(Exception):
    """The library is not written as the patch needs it. Nothing has been changed."""


@dataclass(frozen=True)
class Patch:
    module: str
    #: A function, `Class.method`, list or registry of the module.
    target: str
    #: It gets the class or module that holds the target, and the target's name there.
    change: Callable[[Any, str], None]
    expects: str = ""
    unless: str = ""

    def apply(self, module: ModuleType) -> None:
        try:
            *path, name = self.target.split(".")
            owner = functools.reduce(_member, path, module)
            member = _member(owner, name)
            words = set(_words(tuple(member) if isinstance(member, list | dict) else _code(member)))
            knows_us = any(DEVICE_TYPE in word.lower() for word in words)
            if knows_us or words & set(self.unless.split()):
                return
            if missing := set(self.expects.split()) - words:
                raise UnexpectedCode(f"it does not use {', '.join(sorted(missing))}")
            self.change(owner, name)
        except UnexpectedCode as error:
            warnings.warn(
                f"torch-webgpu leaves {self.module}.{self.target} as it is, because {error}. It "
                "may not know the webgpu device. Fix: upgrade torch-webgpu, or install the release "
                "of that library which its requirements.txt names.",
                stacklevel=1,
            )


PATCHES: list[Patch] = []


def around(
    module: str, target: str, *, expects: str, unless: str = ""
) -> Callable[[Advice], Advice]:
    """The decorated function is called for `target`, with the original as its first argument."""

    def register(advice: Advice) -> Advice:
        PATCHES.append(Patch(module, target, functools.partial(_wrap, advice), expects, unless))
        return advice

    return register


def add_to_list(module: str, target: str, *, beside: str, unless: str = "") -> None:
    """Adds the device to a list, or to the one literal list in a function that has all `beside`."""
    change = functools.partial(_extend, set(beside.split()))
    PATCHES.append(Patch(module, target, change, beside, unless))


def add_to_registry(module: str, target: str, register: Callable[[Any], None]) -> None:
    """Calls `register` with a library's dictionary of devices."""
    PATCHES.append(Patch(module, target, lambda owner, name: register(vars(owner)[name]), "cpu"))


def bound(function: Callable[..., Any], args: Any, options: Any) -> inspect.BoundArguments:
    """The arguments of a call by name, the defaults included."""
    call = inspect.signature(function).bind(*args, **options)
    call.apply_defaults()
    return call


def _member(owner: Any, name: str) -> Any:
    if name not in vars(owner):
        raise UnexpectedCode(f"{name} is gone")
    return vars(owner)[name]


def _function(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _code(member: Any) -> CodeType:
    code = getattr(inspect.unwrap(_function(member)), "__code__", None)
    if not isinstance(code, CodeType):
        raise UnexpectedCode("it is not a Python function")
    return code


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType):
        yield from _words((value.co_names, value.co_varnames, value.co_cellvars, value.co_consts))
    elif isinstance(value, tuple | frozenset):
        for each in value:
            yield from _words(each)


def _wrap(advice: Callable[..., Any], owner: Any, name: str) -> None:
    member = vars(owner)[name]
    original = _function(member)
    _check_parameters(advice, original)

    @functools.wraps(original)
    def wrapper(*args: Any, **options: Any) -> Any:
        return advice(original, *args, **options)

    if isinstance(member, functools.cached_property):
        member.func = wrapper
    elif isinstance(member, property):
        setattr(owner, name, member.getter(wrapper))
    elif isinstance(member, staticmethod | classmethod):
        setattr(owner, name, type(member)(wrapper))
    else:
        setattr(owner, name, wrapper)
        if isinstance(owner, ModuleType):
            rebind(original, wrapper)


def _check_parameters(advice: Callable[..., Any], original: Callable[..., Any]) -> None:
    parameters = inspect.signature(original).parameters.values()
    by_place = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    by_name = {each.name: each for each in parameters if each.kind == each.KEYWORD_ONLY}
    try:
        inspect.signature(advice).bind(original, *by_place, **by_name)
    except TypeError:
        raise UnexpectedCode("it takes other parameters") from None


def rebind(old: Any, new: Any) -> None:
    """Modules that were imported earlier may have taken the function, under any name."""
    for module in list(sys.modules.values()):
        # Any ordinary attribute access would make a lazy module load itself.
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")
            names.update({name: new for name, value in names.copy().items() if value is old})


def _extend(beside: set[str], owner: Any, name: str) -> None:
    member = vars(owner)[name]
    if isinstance(member, list):
        member.append(DEVICE_TYPE)
        return
    # Python keeps a literal list or set of strings as one constant of the function's code.
    function = inspect.unwrap(_function(member))
    constants = list(function.__code__.co_consts)
    places = [
        place
        for place, each in enumerate(constants)
        if isinstance(each, tuple | frozenset) and beside <= set(each)
    ]
    if len(places) != 1:
        raise UnexpectedCode(f"it has {len(places)} lists of devices, not one")
    devices = constants[places[0]]
    constants[places[0]] = type(devices)((*devices, DEVICE_TYPE))
    function.__code__ = function.__code__.replace(co_consts=tuple(constants))
