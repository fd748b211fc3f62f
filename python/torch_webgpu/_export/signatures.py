"""Binds a call of a loaded file as the model's `forward` would."""

import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from . import trees

_KINDS = {
    "positional": Parameter.POSITIONAL_ONLY,
    "either": Parameter.POSITIONAL_OR_KEYWORD,
    "args": Parameter.VAR_POSITIONAL,
    "keyword": Parameter.KEYWORD_ONLY,
    "kwargs": Parameter.VAR_KEYWORD,
}


def by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is Parameter.VAR_POSITIONAL:
            value = {f"{name}.{number}": item for number, item in enumerate(value)}
        elif kind is not Parameter.VAR_KEYWORD:
            value = {name: value}
        if clashes := named.keys() & value.keys():
            raise TypeError(f"multiple values for argument {min(clashes)!r}")
        named |= value
    return named


def has_order(signature: inspect.Signature, parameters: trees.Tree) -> bool:
    """Whether a call could pass the same entries in another order, and the model could see that."""
    given = dict(parameters["dict"])
    is_open = any(each.kind is Parameter.VAR_KEYWORD for each in signature.parameters.values())
    extra = len(given.keys() - signature.parameters.keys()) if is_open else 0
    return extra > 1 or any(map(trees.has_order, given.values()))


def describe(signature: inspect.Signature, is_ordered: bool, is_distinct: bool) -> dict[str, Any]:
    """The manifest's field `signature`."""
    kinds = {kind: word for word, kind in _KINDS.items()}
    described: list[dict[str, Any]] = []
    for name, parameter in signature.parameters.items():
        described.append({"name": name, "kind": kinds[parameter.kind]})
        if parameter.default is not Parameter.empty:
            described[-1]["default"] = _constant(parameter.default)
    return {"parameters": described, "is_ordered": is_ordered, "is_distinct": is_distinct}


def _constant(value: Any) -> trees.Tree | None:
    try:
        tree = trees.describe(value, "")
    except TypeError:
        return None
    return tree if trees.is_constant(tree) else None


class Binder:
    def __init__(self, parameters: trees.Tree, signature: Mapping[str, Any] | None) -> None:
        """A file without a signature takes the example's arguments, in their order."""
        self._parameters = parameters
        self._traced: dict[str, trees.Tree] = dict(parameters["dict"])
        self._defaults: dict[str, trees.Tree | None] = {}
        self._signature, self._is_ordered = None, False
        self._is_distinct = bool(signature and signature.get("is_distinct"))
        if signature is not None:
            listed, self._is_ordered = signature["parameters"], signature["is_ordered"]
            self._signature = inspect.Signature(
                [Parameter(each["name"], _KINDS[each["kind"]]) for each in listed]
            )
            self._defaults = {each["name"]: each["default"] for each in listed if "default" in each}
        #: The constants that a call may leave out, since that cannot mean another value.
        self._implied = {
            name: trees.build(tree, {})
            for name, tree in self._traced.items()
            if trees.is_constant(tree) and self._is_implied(name, tree)
        }

    def tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = self._given(args, kwargs)
        for name in [name for name in given if name not in self._traced]:
            if name not in self._defaults:
                raise self._misnamed(f"The model has no input named {name!r}")
            default, value = self._defaults[name], _constant(given.pop(name))
            if default is None or value is None or not trees.are_equal(default, value):
                raise TypeError(
                    f"Input {name!r} was left at its default when the model was exported. "
                    "Fix: leave it out, or export the model with it."
                )
        bound = self._implied | given
        for name, tree in self._traced.items():
            if name not in bound and trees.is_constant(tree):
                raise TypeError(
                    f"Input {name!r} was exported as {trees.build(tree, {})!r}, which leaving it "
                    "out does not mean to the model. Fix: pass that, or export without it."
                )
            if name not in bound:
                raise self._misnamed(f"Input {name!r} is missing")
        if self._is_ordered and self._signature:
            listed = self._signature.parameters
            ours, theirs = ([n for n in each if n not in listed] for each in (given, self._traced))
            if ours != theirs:
                raise trees.out_of_order("its keyword arguments", theirs)
        found = dict(trees.tensors(self._parameters, bound, is_ordered=self._is_ordered))
        if self._is_distinct and len(set(map(id, found.values()))) < len(found):
            raise ValueError(
                "One tensor is passed twice, and the model's result depends on that, as with "
                "`x is y`. Fix: pass a clone, or export a wrapper that takes the tensor once."
            )
        return found

    def _is_implied(self, name: str, tree: trees.Tree) -> bool:
        if name in self._defaults:
            default = self._defaults[name]
            return default is not None and trees.are_equal(default, tree)
        # The model can tell whether one of its *args or **kwargs is there.
        return self._signature is None or name in self._signature.parameters

    def _given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = list(self._signature.parameters if self._signature else self._traced)
        if self._signature:
            try:
                return by_name(self._signature.bind_partial(*args, **kwargs))
            except TypeError as error:
                kinds = self._signature.parameters.values()
                names = [each.name for each in kinds if each.kind < Parameter.VAR_POSITIONAL]
                unknown = kwargs.keys() - self._signature.parameters.keys()
                raise self._misfit(args, kwargs, names, unknown) or self._misnamed(
                    f"The call does not fit the model: {error}"
                ) from None
        if problem := self._misfit(args, kwargs, names, kwargs.keys() - set(names)):
            raise problem
        return dict(zip(names, args, strict=False)) | kwargs

    def _misfit(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str], unknown: set[str]
    ) -> TypeError | None:
        """`names` are those that a call may give by position."""
        problems = [
            f"Input {name!r} is given twice" for name in names[: len(args)] if name in kwargs
        ]
        problems += [f"The model got {len(args)} inputs"] * (len(args) > len(names))
        problems += [f"The model has no input named {name!r}" for name in sorted(unknown)]
        return self._misnamed(problems[0]) if problems else None

    def _misnamed(self, problem: str) -> TypeError:
        return TypeError(f"{problem}. Fix: pass each of {list(self._traced)} once.")
