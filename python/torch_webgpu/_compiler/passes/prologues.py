"""Moves a norm into the GEMVs that read it, which saves a kernel.

The norm's reductions run along the GEMV's K, so they become earlier passes over it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..ir import index, scalar, sizes
from ..ir.high_ir import Gemm, Map, Reduce, Source, Tensor
from ..ir.scalar import Read, Scalar
from .inline import Step
from .limits import Limits

#: Every workgroup repeats the norm. Past this many products, that costs more than a dispatch.
MOST_PRODUCTS = 2**24
#: The normalized row must fit in workgroup memory at baseline limits.
LONGEST_ROW = 3072
#: A workgroup takes this many columns, which must all belong to one row.
COLUMNS_A_WORKGROUP = 8
#: The lengths of a row that the stationary GEMV keeps in registers.
STATIONARY_ROWS = range(2048, 8192 + 1, 32)
#: A norm has a few statistics. Whatever lies further back is stored.
MOST_STEPS = 8


def fuse_prologues(
    steps: Sequence[Step], outputs: Collection[Tensor], limits: Limits
) -> list[Step]:
    by_tensor = {step.tensor: step for step in steps if step.write is None}
    readers: dict[Tensor, list[Step]] = defaultdict(list)
    for step in steps:
        for tensor in step.inputs:
            readers[tensor].append(step)
    private = {t: step for t, step in by_tensor.items() if t not in outputs}

    replaced: dict[Step, Step | None] = {}
    for tensor, step in private.items():
        gemvs = readers[tensor]
        is_cheap = all(map(_is_small_gemv, gemvs)) or (
            limits.has_subgroups and all(map(_keeps_its_row, gemvs))
        )
        if not (isinstance(tensor, Map) and is_cheap):
            continue
        norm = _norm_behind(step, private, readers)
        fused = [_with_prologue(replaced.get(each) or each, norm, limits) for each in gemvs]
        if any(isinstance(each, Reduce) for each in norm) and None not in fused:
            replaced |= {**dict.fromkeys(norm.values()), **dict(zip(gemvs, fused, strict=True))}
    return [new for step in steps if (new := replaced.get(step, step)) is not None]


def _is_small_gemv(step: Step) -> bool:
    tensor = step.tensor
    if not (isinstance(tensor, Gemm) and tensor.is_gemv):
        return False
    batch, rows, columns, k = tensor.domain
    return (
        isinstance(k, int)
        and k <= LONGEST_ROW
        and (batch * rows == 1 or columns % COLUMNS_A_WORKGROUP == 0)
        and sizes.example(sizes.product(tensor.domain)) <= MOST_PRODUCTS
    )


def _keeps_its_row(step: Step) -> bool:
    """Whether it gets the stationary GEMV, in which many columns share the norm."""
    tensor = step.tensor
    if not (isinstance(tensor, Gemm) and tensor.is_gemv and tensor.domain[:2] == (1, 1)):
        return False
    k, operands = tensor.domain[-1], step.expressions[0].arguments
    if not (isinstance(k, int) and k in STATIONARY_ROWS and len(operands) == 2):
        return False
    # Unpacking keeps a packed GEMV busy, and a norm there costs more than its dispatch.
    weight, along = operands[1], set(index.axes(tensor.domain)[-1].leaves())
    while isinstance(weight, scalar.Cast):
        weight = weight.value
    return (
        isinstance(weight, Read)
        and isinstance(weight.tensor, Source)
        and weight.tensor.dtype in scalar.PRECISIONS
        and all(
            stride == 1 or along.isdisjoint(at.leaves())
            for at, stride in zip(weight.indices, weight.tensor.strides, strict=True)
        )
    )


def _norm_behind(
    result: Step, private: dict[Tensor, Step], readers: dict[Tensor, list[Step]]
) -> dict[Tensor, Step]:
    """`result`, and the statistics that nothing else needs."""
    norm, size = {result.tensor: result}, sizes.example(result.tensor.numel)
    waiting = set(result.inputs)
    while waiting and len(norm) < MOST_STEPS:
        waiting.remove(tensor := max(waiting, key=lambda each: each.serial))
        if (
            tensor in private
            and type(tensor) in (Map, Reduce)
            and sizes.example(tensor.numel) < size
            and all(reader.tensor in norm for reader in readers[tensor])
        ):
            norm[tensor] = private[tensor]
            waiting.update(private[tensor].inputs)
    return norm


def _with_prologue(gemv: Step, norm: dict[Tensor, Step], limits: Limits) -> Step | None:
    *_, column, k = index.axes(gemv.tensor.domain)
    along_the_row = {leaf for axis in (column, k) for leaf in axis.leaves()}
    is_possible = True

    def body(read: Read) -> Scalar:
        nonlocal is_possible
        tensor = read.tensor
        if tensor not in norm:
            return read
        if not isinstance(tensor, Reduce):
            return scalar.rewrite(norm[tensor].expressions, read.indices, body)[0]
        leaves = {leaf for at in read.indices for leaf in at.leaves()}
        if (
            sizes.product(tensor.inner) != gemv.tensor.domain[-1]
            or leaves & along_the_row
            or read.arguments
        ):
            is_possible = False
            return read
        at = (*read.indices, *index.unflatten(k, tensor.inner))
        (value,) = scalar.rewrite(norm[tensor].expressions, at, body)
        return scalar.Reduced(value.dtype, tensor.reduce_op, value, False)

    origins = dict.fromkeys(o for step in (*reversed(norm.values()), gemv) for o in step.origins)
    step = Step(gemv.tensor, tuple(scalar.rewrite(gemv.expressions, read=body)), tuple(origins))
    bindings = limits.cost([step.tensor, *step.inputs]) + step.can_fault + step.reductions
    return step if is_possible and bindings <= limits.bindings else None
