"""Opens up `flex_attention`, whose `score_mod` and `mask_mod` come as subgraphs on 0-d tensors.

Each subgraph is traced into the graph itself, on variables that stand for a score and its place.
What it computes from them is then an argument of an op in `ops/flex_attention.py`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from ..._torch import private
from ..ops.flex_attention import BLOCKS_A_WORD, VARIABLES, flex

#: PyTorch's block size for a call that has no block mask.
_WHOLE = 1 << 30


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _variables(after: list[Tensor]) -> list[Tensor]:
    """Scores are wide, as in eager, though the subgraphs were traced in the query's dtype."""
    kinds = ((_wide(after[0]) if "score" in name else torch.int32) for name in VARIABLES)
    return [flex.flex_variable(after, number, kind) for number, kind in enumerate(kinds)]


def _block_table(lists: Sequence[Tensor | None], size: int, length: int) -> Tensor | None:
    """For each block of rows: its first and last block of columns, then a bit for each of those.

    `lists` are the counts and the numbers of the partial blocks, and of the full ones if any.
    """
    counts, numbers, full_counts, full_numbers = lists
    if counts is None or numbers is None or private.surely(size >= _WHOLE):
        return None

    def listed(counts: Tensor, numbers: Tensor) -> Tensor:
        is_listed = torch.arange(numbers.shape[-1], device=numbers.device) < counts[..., None]
        return torch.where(is_listed, numbers, -1).int()

    blocks = listed(counts, numbers)
    if full_counts is not None and full_numbers is not None:
        blocks = torch.cat([blocks, listed(full_counts, full_numbers)], -1)
    blocks = blocks.reshape(*[1] * (4 - blocks.dim()), *blocks.shape)[..., None, :]
    span = size * BLOCKS_A_WORD
    words = torch.arange((length + span - 1) // span, device=blocks.device, dtype=torch.int32)
    place = blocks - words[:, None] * BLOCKS_A_WORD
    bits = torch.where((place >= 0) & (place < BLOCKS_A_WORD), 1 << place, 0)
    first = torch.where(blocks < 0, (length + size - 1) // size, blocks).amin(-1)
    return torch.cat([first, blocks.amax(-1), bits.sum(-1, dtype=torch.int32)], -1)


def _like_query(query: Tensor, x: Tensor) -> Tensor:
    return x.to(query.dtype).expand(query.shape[0], *x.shape[1:])


def _scores(query: Tensor, key: Tensor) -> Tensor:
    """All of them, for the rare results that the flash kernel cannot give."""
    key = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    return query.to(_wide(query)) @ key.to(_wide(query)).mT


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> list[Tensor]:
    *block_size, mask_mod = block_mask[-3:]
    key, value = _like_query(query, key), _like_query(query, value)
    table = _block_table(block_mask[2:6], block_size[1], key.shape[2])
    score, *place, _ = _variables(_tensors(query, key, value, table, *score_buffers, *mask_buffers))
    logit = score_mod(score * scale, *place, *score_buffers).to(score.dtype)
    mask = mask_mod(*place, *mask_buffers), table, block_size
    result, logsumexp = flex.flex_attention(query, key, value, logit, *mask)
    largest = torch.zeros_like(logsumexp)
    if options.get("OUTPUT_MAX"):
        largest = flex.flex_everywhere(logit, [_scores(query, key)], -math.inf, *mask).amax(-1)
    return [result, logsumexp / math.log(2), largest / math.log(2)]


def _tensors(*values: Any) -> list[Tensor]:
    return [each for each in values if isinstance(each, Tensor)]


def _backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    grad: Tensor | None,
    grad_logsumexp: Tensor | None,
    score_mod: Callable[..., Tensor],
    joint: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> list[Any]:
    *block_size, mask_mod = block_mask[-3:]
    given, wide = (query, key, value), _wide(query)
    key, value = _like_query(query, key), _like_query(query, value)
    grad = torch.zeros_like(result) if grad is None else grad
    table = _block_table(block_mask[2:6], block_size[1], key.shape[2])
    transposed = _block_table(block_mask[6:10], block_size[0], query.shape[2])
    if table is not None and transposed is None:
        raise RuntimeError(
            "The gradient of flex_attention needs a block mask that lists its query blocks. "
            "Fix: leave compute_q_blocks on."
        )
    if wide != logsumexp.dtype:
        # It was traced as float32, so it is computed again.
        rest: Any = score_mod, block_mask, scale, {}, score_buffers, mask_buffers
        logsumexp = _forward(*given, *rest)[1]
    logsumexp = logsumexp * math.log(2)
    mean = (result.to(wide) * grad.to(wide)).sum(-1)
    mean = mean if grad_logsumexp is None else mean - grad_logsumexp / math.log(2)
    # In one tensor, since a kernel may have only eight bindings.
    rows = torch.stack([torch.where(logsumexp == -math.inf, 0, logsumexp), mean], -1)

    after = _tensors(rows, key, value, table, transposed, *score_buffers, *mask_buffers)
    score, *place, incoming = _variables(after)
    logit = score_mod(score * scale, *place, *score_buffers).to(wide)
    mask = mask_mod(*place, *mask_buffers), table, block_size

    @functools.cache
    def stored() -> list[Tensor]:
        scores = _scores(query, key)
        weights = (flex.flex_everywhere(logit, [scores], -math.inf, *mask) - rows[..., :1]).exp()
        return [scores, weights * (_scores(grad, value) - rows[..., 1:])]

    gradients = _Joint(joint, lambda x: flex.flex_everywhere(x, stored(), 0, *mask))
    outgoing, *others = gradients.run(score * scale, *place, incoming, *score_buffers)
    depth: Any = torch.sym_max(key.shape[3], value.shape[3])
    padded = [_padded(each, depth) for each in (grad, query, key, value)]
    found = flex.flex_attention_backward(
        *padded, rows, logit, (outgoing * scale).to(wide), transposed, *mask
    )
    own = (a[..., : b.shape[3]].sum_to_size(b.shape) for a, b in zip(found, given, strict=True))
    return [*own, others[4:]]


def _padded(x: Tensor, depth: int) -> Tensor:
    """The two products of the backward pass share one depth."""
    extra = depth - x.shape[3]
    return x if private.surely(extra == 0) else torch.constant_pad_nd(x, (0, extra))


class _Joint(Interpreter):
    """Runs the gradient of a `score_mod`. That of a captured tensor sums over all scores."""

    def __init__(self, joint: GraphModule, everywhere: Callable[[Tensor], Tensor]) -> None:
        super().__init__(joint)
        self._everywhere = everywhere
        self._summed: set[Node] = set()

    def run_node(self, node: Node) -> Any:
        if node.op == "output":
            given: Any = node.args[0]
            found = super().run_node(node)
            return [
                self._everywhere(value).sum()
                if number > 4 and value is not None and each not in self._summed
                else value
                for number, (each, value) in enumerate(zip(given, found, strict=True))
            ]
        is_scatter = "zeros_and_scatter" in str(node.target)
        if is_scatter or self._summed.intersection(node.all_input_nodes):
            self._summed.add(node)
        if not is_scatter:
            return super().run_node(node)
        (shape, indices, values), _ = self.fetch_args_kwargs_from_env(node)
        values = self._everywhere(values)
        if not indices:
            return values.sum()
        places = tuple(map(self._everywhere, indices))
        return values.new_zeros(shape).index_put(places, values, accumulate=True)


RULES: dict[str, Any] = {"flex_attention": _forward, "flex_attention_backward": _backward}
