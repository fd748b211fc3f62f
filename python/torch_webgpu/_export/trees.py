"""How a call's tensors nest in tuples, lists and dicts, as JSON that needs no class to read it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch

#: A `tensor`'s name, a `constant`, a `float`, or a `tuple`, `list` or `dict` of `[key, tree]`.
Tree: TypeAlias = dict[str, Any]

_PLAIN = (bool, int, float, str, type(None))


def is_constant(tree: Tree) -> bool:
    """Whether it holds no tensor."""
    ((kind, contents),) = tree.items()
    if kind in ("tensor", "constant", "float"):
        return kind != "tensor"
    return all(is_constant(branch) for _, branch in contents)


def are_equal(one: Tree, other: Tree) -> bool:
    """As text, since Python takes True for 1."""
    return json.dumps(one) == json.dumps(other)


def has_order(tree: Tree) -> bool:
    """Whether it holds a dict of several entries."""
    ((kind, contents),) = tree.items()
    if kind not in ("dict", "tuple", "list"):
        return False
    return (kind == "dict" and len(contents) > 1) or any(has_order(b) for _, b in contents)


def describe(value: Any, name: str, is_root: bool = False) -> Tree:
    """A tensor is named by its path. The keys of a root dict are names on their own."""
    if isinstance(value, torch.Tensor):
        return {"tensor": name}
    if isinstance(value, _PLAIN):
        # JSON has no infinity.
        return {"float": repr(float(value))} if isinstance(value, float) else {"constant": value}
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        prefix = "" if is_root else f"{name}."
        return {"dict": [[key, describe(item, f"{prefix}{key}")] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        items = [[key, describe(item, f"{name}.{key}")] for key, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    if any(kind.__name__ == "Cache" for kind in type(value).__mro__):
        raise cache_in_the_call(f"{name} is a {type(value).__name__}")
    raise not_tensors(name, type(value).__name__)


def not_tensors(name: str, kind: str) -> TypeError:
    return TypeError(
        f"{name} is a {kind}, which a file cannot hold without its code. "
        "Fix: wrap the model so that it takes and returns tensors, in tuples, lists or dicts."
    )


def cache_in_the_call(what: str) -> TypeError:
    return TypeError(
        f"{what}, and a file takes and returns only tensors. Fix: to keep the KV cache inside the "
        "file, call export(model, path) with no example. To go without one, pass use_cache=False."
    )


def tensors(
    tree: Tree, value: Any, name: str = "", is_ordered: bool = False
) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in `value` with their names, once it is seen to be nested as `tree` is."""
    ((kind, contents),) = tree.items()
    if kind == "tensor":
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"Input {name!r} is a {type(value).__name__}. Fix: pass a tensor.")
        yield contents, value
    elif kind in ("constant", "float"):
        if not isinstance(value, _PLAIN) or not are_equal(describe(value, name), tree):
            raise ValueError(
                f"Input {name!r} was exported as the constant {contents}. "
                "Fix: pass that, or export the model with a tensor there."
            )
    else:
        items = dict(enumerate(value)) if isinstance(value, tuple | list) else value
        keys = [key for key, _ in contents]
        is_same_kind = isinstance(value, Mapping if kind == "dict" else tuple | list)
        if not is_same_kind or items.keys() != set(keys):
            raise ValueError(
                f"Input {name!r} is not a {kind} with the entries {keys}. "
                "Fix: nest it as in the example that was exported."
            )
        if is_ordered and name and list(items) != keys:
            raise out_of_order(f"the entries of input {name!r}", keys)
        for key, branch in contents:
            yield from tensors(
                branch, items[key], f"{name}.{key}" if name else str(key), is_ordered
            )


def out_of_order(what: str, keys: Sequence[Any]) -> ValueError:
    return ValueError(
        f"The model's result depends on the order of {what}. Fix: pass them in the order {keys}."
    )


def build(tree: Tree, found: Mapping[str, Any]) -> Any:
    ((kind, contents),) = tree.items()
    if kind == "tensor":
        return found[contents]
    if kind in ("constant", "float"):
        return float(contents) if kind == "float" else contents
    items = {key: build(branch, found) for key, branch in contents}
    rows: dict[str, Sequence[Any]] = {"tuple": tuple(items.values()), "list": list(items.values())}
    return items if kind == "dict" else rows[kind]
