"""Rewrites each op whose size depends on the data as a count, a read of it, and an op of that size.

A rule is PyTorch code. It takes the length that it is about to find out, then the op's arguments,
and returns the counts that must equal that length and the op's result. It uses the length only
after the counts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule, Node

from ..._torch import private
from ..._torch.arguments import map_nodes
from ..._torch.dtypes import is_supported
from ..ops.vision.detection import SURVIVORS
from .loop_bounds import LOOP_LENGTHS, longest
from .splicing import Splice, replace_results
from .view_bounds import VIEWS, define_bounds

aten = torch.ops.aten
_convert = torch.ops.prims.convert_element_type.default

Counted = tuple[list[Tensor], Any]
Indices = Sequence[Tensor | None]


def expose_host_reads(module: GraphModule) -> None:
    for child in module.children():
        if isinstance(child, GraphModule):
            expose_host_reads(child)
    for node in list(module.graph.nodes):
        if node.target is _convert:
            _skip_float64(node)
        elif node.target in VIEWS:
            define_bounds(node)
        elif not all(map(_can_hold, node.all_input_nodes)):
            continue
        elif lengths := LOOP_LENGTHS.get(str(getattr(node.target, "overloadpacket", None))):
            _bound_loops(lengths, node)
        elif found := _RULES.get(node.target) or _RULES.get(str(node.target)):
            rule, find_length = found
            args, kwargs = map_nodes((node.args, node.kwargs), lambda n: n.meta["val"])
            length = find_length(node.meta["val"], *args, **kwargs)
            if length is not None:
                _inline(rule, length, node)


def _hits(length: int, mask: Tensor) -> tuple[Tensor, Tensor]:
    return (mask != 0).sum(), aten.nonzero_static(mask, size=length)


def _nonzero(length: int, x: Tensor) -> Counted:
    count, places = _hits(length, x)
    return [count], places


def _masked_select(length: int, x: Tensor, mask: Tensor) -> Counted:
    x, mask = torch.broadcast_tensors(x, mask)
    count, places = _hits(length, mask.flatten())
    return [count], aten.index(x.flatten(), [places[:, 0]])


def _is_mask(ids: Tensor | None) -> bool:
    return ids is not None and ids.dtype in (torch.bool, torch.uint8)


def _without_masks(length: int, indices: Indices) -> tuple[list[Tensor], Indices]:
    counts = [(ids != 0).sum() for ids in indices if ids is not None and _is_mask(ids)]
    lengths = [torch.full_like(counts[0], size) for size in _index_lengths(indices)]
    # Beside other indices, a mask with one hit is broadcast.
    has_company = len(counts) + len(lengths) > 1
    if has_company:
        common = functools.reduce(lambda a, b: torch.where(a == 1, b, a), [*counts, *lengths])
        needed = [torch.where(count == 1, common, count) for count in counts]
    else:
        needed = counts
    positions: list[Tensor | None] = []
    hits = iter(counts)
    for ids in indices:
        if ids is not None and _is_mask(ids):
            places = aten.nonzero_static(ids, size=length)
            if has_company:
                places = torch.where(next(hits) == 1, aten.nonzero_static(ids, size=1), places)
            positions += places.unbind(1)
        else:
            positions.append(ids)
    return needed, positions


def _index_lengths(indices: Indices) -> list[Any]:
    """The sizes that the hits of a mask line up with."""
    given = (ids for ids in indices if ids is not None and ids.dim() and not _is_mask(ids))
    return [ids.shape[-1] for ids in given if not private.surely(ids.shape[-1] == 1)]


def _depends_on_data(values: Tensor, dim: int) -> bool:
    size = values.shape[dim] if -dim <= values.dim() else 1
    return isinstance(size, torch.SymInt) and private.example_value(size) is None


def _index(length: int, x: Tensor, indices: Indices) -> Counted:
    counts, positions = _without_masks(length, indices)
    return counts, aten.index(x, positions)


def _index_put(length: int, x: Tensor, indices: Indices, values: Tensor, *rest: Any) -> Counted:
    counts, positions = _without_masks(length, indices)
    dim = _mask_dimension(x, indices)
    if dim is not None and _depends_on_data(values, dim):
        # There may turn out to be one value, which is then broadcast.
        size = torch.full_like(counts[0], values.shape[dim])
        counts = [*counts, torch.where(size == 1, counts[0], size)]
        values = values.index_select(dim, torch.arange(length, device=x.device).minimum(size - 1))
    return counts, aten.index_put(x, positions, values, *rest)


def _repeat_interleave(length: int, repeats: Tensor, output_size: Any = None) -> Counted:
    private.check_value((repeats >= 0).all(), "repeats can not be negative", "clamp them to 0")
    return [repeats.sum()], aten.repeat_interleave.Tensor(repeats, output_size=length)


def _bincount(length: int, x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Counted:
    private.check_value((x >= 0).all(), "bincount only supports non-negative inputs", "shift them")
    x = x.long().clamp(min=0)
    count = F.pad(x + 1, (0, 1), value=minlength).amax()
    if weights is None:
        weights = torch.ones_like(x)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return [count], weights.new_zeros(length).scatter_add(0, x, weights)


def _starts_run(x: Tensor) -> Tensor:
    """Whether each element differs from the one before it in the last dimension."""
    return (x != x.roll(1, -1)) | (torch.arange(x.shape[-1], device=x.device) == 0)


def _runs(length: int, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The number of runs, where they start, each element's run, and their lengths."""
    count, places = _hits(length, is_first)
    run, starts = is_first.cumsum(0) - 1, places[:, 0]
    return count, starts, run, torch.zeros_like(starts).scatter_add(0, run, torch.ones_like(run))


def _unique(length: int, x: Tensor, *args: Any, **kwargs: Any) -> Counted:
    ordered, sources = x.flatten().sort()
    count, starts, run, lengths = _runs(length, _starts_run(ordered))
    inverse = run.scatter(0, sources, run).view(x.shape)
    return [count], (aten.index(ordered, [starts]), inverse, lengths)


def _columns(x: Tensor, dim: int) -> Tensor:
    """A matrix with a column for each slice along `dim`."""
    return x.movedim(dim, -1)[None].flatten(0, -2)


def _column_order(keys: Tensor) -> Tensor:
    """Sorts columns as words. Each round ranks the letters, and makes one letter of every two."""
    while keys.shape[0] > 1:
        ordered, sources = keys.sort()
        ranks = _starts_run(ordered).cumsum(1) - 1
        ranks = F.pad(ranks.scatter(1, sources, ranks), (0, 0, 0, 1))
        keys = ranks[:-1:2] * keys.shape[1] + ranks[1::2]
    return keys[0].argsort()


def _unique_slices(length: int, x: Tensor, dim: int, *args: Any, **kwargs: Any) -> Counted:
    columns = _columns(x, dim)
    sources = _column_order(columns)
    count, starts, run, lengths = _runs(length, _starts_run(columns[:, sources]).any(0))
    return [count], (x.index_select(dim, sources[starts]), run.scatter(0, sources, run), lengths)


def _unique_consecutive(
    length: int, x: Tensor, return_inverse: Any = 0, return_counts: Any = 0, dim: int | None = None
) -> Counted:
    whole, along = (x.flatten(), 0) if dim is None else (x, dim)
    count, starts, run, lengths = _runs(length, _starts_run(_columns(whole, along)).any(0))
    inverse = run.view(x.shape) if dim is None else run
    return [count], (whole.index_select(along, starts), inverse, lengths)


def _nms(length: int, boxes: Tensor, scores: Tensor, threshold: float) -> Counted:
    order = scores.argsort(stable=True, descending=True)
    count, places = _hits(length, SURVIVORS(boxes.index_select(0, order), threshold))
    return [count], aten.index(order, [places[:, 0]])


def _rows(out: Any, *args: Any, **kwargs: Any) -> Any:
    return (out if isinstance(out, Tensor) else out[0]).shape[0]


def _slice_count(out: Any, x: Tensor, dim: int, *args: Any, **kwargs: Any) -> Any:
    """The size of a slice decides how often it is sorted, so it must not depend on the data."""
    size: Any = math.prod(n for other, n in enumerate(x.shape) if other != dim % x.dim())
    is_known = isinstance(size, int) or private.example_value(size) is not None
    return _run_count(out, x, dim=dim) if is_known else None


def _run_count(
    out: Any, x: Tensor, return_inverse: Any = 0, return_counts: Any = 0, dim: int | None = None
) -> Any:
    return out[0].shape[dim or 0]


def _mask_dimension(x: Tensor, indices: Indices) -> int | None:
    """Where the hits of the masks lie in `x[indices]`, counted from its end."""
    if not any(map(_is_mask, indices)):
        return None
    is_indexed = [
        ids is not None
        for ids in indices
        for _ in range(ids.dim() if ids is not None and _is_mask(ids) else 1)
    ]
    dims = [dim for dim, indexed in enumerate(is_indexed) if indexed]
    if not dims:
        return None
    # The indices' dimensions stay in place if they are neighbours, and otherwise come first.
    are_neighbours = dims[-1] - dims[0] + 1 == len(dims)
    return dims[-1] - x.dim() if are_neighbours else len(dims) - x.dim() - 1


def _index_length(out: Tensor, x: Tensor, indices: Indices) -> Any:
    dim = _mask_dimension(x, indices)
    return None if dim is None else out.shape[dim]


def _index_put_length(out: Tensor, x: Tensor, indices: Indices, values: Tensor, *_: Any) -> Any:
    dim, given = _mask_dimension(x, indices), [ids for ids in indices if ids is not None]
    if dim is None or (len(given) == 1 and private.surely(values.numel() == 1)):
        return None  # One value under one mask is a plain selection.
    lengths = _index_lengths(indices)
    if -dim <= values.dim() and not _depends_on_data(values, dim):
        lengths.append(values.shape[dim])
    fixed = [length for length in lengths if not private.surely(length == 1)]
    return fixed[0] if fixed else private.unknown_size(x)


_RULES: dict[Any, tuple[Callable[..., Counted], Callable[..., Any]]] = {
    aten.nonzero.default: (_nonzero, _rows),
    aten.masked_select.default: (_masked_select, _rows),
    aten.index.Tensor: (_index, _index_length),
    aten.index_put.default: (_index_put, _index_put_length),
    aten._unsafe_index_put.default: (_index_put, _index_put_length),
    aten.repeat_interleave.Tensor: (_repeat_interleave, _rows),
    aten.bincount.default: (_bincount, _rows),
    aten._unique.default: (_unique, _rows),
    aten._unique2.default: (_unique, _rows),
    aten.unique_consecutive.default: (_unique_consecutive, _run_count),
    aten.unique_dim.default: (_unique_slices, _slice_count),
    "torchvision.nms.default": (_nms, _rows),
}


def _can_hold(node: Node) -> bool:
    value = node.meta.get("val")
    return not isinstance(value, Tensor) or is_supported(value)


def _bound_loops(lengths: Callable[..., Tensor | None], node: Node) -> None:
    def rule(_: int, *args: Any, **kwargs: Any) -> Counted:
        found = lengths(*args, **kwargs)
        return [] if found is None else [longest(found)], ()

    like = next(filter(torch.is_tensor, (each.meta["val"] for each in node.all_input_nodes)))
    if bound := _insert_before(node, rule, private.unknown_size(like))[0]:
        node.update_kwarg("bound", bound)


def _insert_before(
    node: Node, rule: Callable[..., Counted], length: Any
) -> tuple[Node | None, list[Node]]:
    """Copies a rule's graph. Returns the read of the length, and the results."""
    count_of_counts = 0

    def flat_rule(*args: Any, **kwargs: Any) -> list[Tensor]:
        nonlocal count_of_counts
        counts, results = rule(*args, **kwargs)
        count_of_counts = len(counts)
        return [*counts, *(results if isinstance(results, tuple) else [results])]

    splice = Splice(node, flat_rule, length)
    counts, results = splice.returned[:count_of_counts], splice.returned[count_of_counts:]
    for step in splice.steps():
        if step in counts:
            read = node.graph.call_function(
                aten._local_scalar_dense.default, (splice.copies[step],)
            )
            read.meta.update(splice.origin, val=length)
            splice.copies.setdefault(splice.extra[0], read)
    return splice.copies.get(splice.extra[0]), [splice.copies[each] for each in results]


def _inline(rule: Callable[..., Counted], length: Any, node: Node) -> None:
    results = _insert_before(node, rule, length)[1]
    replace_results(node, results[0] if isinstance(node.meta["val"], Tensor) else results)


def _skip_float64(node: Node) -> None:
    """PyTorch spells `x * y.item()` as a trip through float64, which an adapter may lack."""
    wide: Any = node.args[0]
    is_wide = wide.target is _convert and wide.args[1] == torch.float64
    if is_wide and wide.args[0].meta["val"].is_floating_point():
        node.replace_input_with(wide, wide.args[0])
