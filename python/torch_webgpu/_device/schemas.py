"""Reads from an op's schema how it relates to the functional op that the compiler knows."""

from __future__ import annotations

import functools

from .._torch.dispatch import Argument, arguments_of, names_of
from .._torch.private import OpOverload
from .._torch.schemas import defaults_of
from .calls import Call, overloads_of, types_of
from .fallback import unsupported

_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


@functools.cache
def functional_variant(op: OpOverload) -> OpOverload:
    """The op that returns what `op` writes, after any results that `op` has of its own."""
    own = arguments_of(op)
    if not any(argument.is_written for argument in own):
        return op
    namespace, name = names_of(op)
    has_out = any(argument.is_out for argument in own)
    if name.startswith("__i"):
        names = ["__" + name.removeprefix("__i")]
    else:
        stem = name if has_out else name.removesuffix("_")
        names = [stem] if has_out else [stem, f"{stem}_functional"]
    wanted = [argument for argument in own if not argument.is_out]
    candidates = [
        functional_op
        for name in names
        for functional_op in overloads_of(namespace, name)
        if not any(
            each.is_out or (each.is_written and not has_out) for each in arguments_of(functional_op)
        )
    ]
    for shown in (list, _without_options) if has_out else (list,):
        for functional_op in candidates:
            if types_of(shown(arguments_of(functional_op))) == types_of(shown(wanted)):
                return functional_op
    raise unsupported(op)


def functional_call(call: Call) -> Call:
    """The same call of the functional variant, less any `out=`. Their defaults may differ."""
    functional_op = functional_variant(call.op)
    own = [each for each in arguments_of(call.op) if not each.is_out]
    kwargs = {each.name: call.kwargs[each.name] for each in own if each.name in call.kwargs}
    ours, theirs = defaults_of(call.op), defaults_of(functional_op)
    for name in (each.name for each in own[len(call.args) :] if each.name in ours):
        if theirs.get(name, ...) != ours[name]:
            kwargs.setdefault(name, ours[name])
    return Call(functional_op, call.args, kwargs)


def _without_options(arguments: list[Argument]) -> list[Argument]:
    return [each for each in arguments if each.name not in _FACTORY_OPTIONS]
