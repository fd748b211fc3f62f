"""From the High IR to the Low IR: gives tensors buffers, and each group one scalar program."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..._torch.dtypes import DTYPE_NAMES
from ..ir import high_ir, index, low_ir, packed, scalar, sizes
from ..ir.enums import Family, Over, ReduceOp, Role
from ..ir.high_ir import Attention, Gemm, LogSumExp, Output, Reduce, Scan, Sort, Source, Tensor
from ..ir.index import Index
from ..ir.low_ir import Buffer
from ..ir.scalar import Read, Scalar
from . import Limits, plan_kernels
from .coarsening import Coarsening, Neighbour
from .group import Group
from .inline import Step
from .reinplacing import Kernels

_T = TypeVar("_T")


@dataclass(frozen=True)
class Lowered:
    """A program whose arguments are `sources`, then the outputs."""

    encoded: bytes
    symbols: list[str]
    sources: list[Source]
    scalars: list[scalar.Parameter]
    #: What `last_log` reports.
    counts: dict[str, int]


def lower(outputs: Sequence[Output], limits: Limits) -> Lowered:
    plan = plan_kernels(outputs, limits)
    groups, fused, lowering = (
        plan.kernels.groups,
        plan.preprocessing + plan.rest,
        _Lowering(plan.kernels, plan.coarsenings),
    )
    for group in groups:
        for step in group.all_steps:
            lowering.store((t for t in step.inputs if t not in group.members), plan.strides)
    lowering.program.kernels = list(map(lowering.kernel, fused))

    sources = [tensor for tensor in lowering.buffers if isinstance(tensor, Source)]
    in_order = (lowering.buffers[tensor] for tensor in (*sources, *lowering.buffers))
    lowering.program.buffers = list(dict.fromkeys(in_order))
    lowering.program.preprocessing = len(plan.preprocessing)
    lowering.program.scalars = len(lowering.scalars)
    encoded, counts = lowering.program.serialize(), _count(groups, len(fused))
    return Lowered(encoded, lowering.program.symbols, sources, list(lowering.scalars), counts)


def _count(groups: Sequence[Group], kernels: int) -> dict[str, int]:
    def pointwise_ops(steps: Sequence[Step]) -> int:
        return len({origin for step in steps for origin in step.origins if origin.is_pointwise})

    def has_epilogue(group: Group) -> bool:
        return any(step.work for step in group.steps if not isinstance(step.tensor, Gemm))

    maps = [group for group in groups if group.family == Family.MAP]
    return {
        "kernels": kernels,
        "pointwise_groups": sum(pointwise_ops(group.steps) > 1 for group in maps),
        "gemm_epilogue": sum(has_epilogue(g) for g in groups if g.family == Family.GEMM),
    }


@dataclass(frozen=True)
class _Store:
    tensor: Tensor
    address: Index
    value: Scalar
    mask: Scalar = scalar.TRUE
    atomic: ReduceOp | None = None

    @property
    def roots(self) -> list[Scalar]:
        mask = [] if self.mask is scalar.TRUE else [self.mask]
        return [self.value, *mask, *scalar.indirect_values(self.address)]


class _Lowering:
    def __init__(self, kernels: Kernels, coarsenings: Mapping[Group, Coarsening]) -> None:
        self.coarsenings = coarsenings
        self.program = low_ir.Program()
        self.strides: dict[Tensor, sizes.Shape] = {}
        self.buffers: dict[Tensor, Buffer] = {}
        self.scalars: dict[scalar.Parameter, int] = {}
        for number, (tensor, strides) in enumerate(kernels.outputs.items()):
            self._add(tensor, strides, f"output {number}", Role.OUTPUT)
        for tensor, (target, strides) in kernels.updates.items():
            self._add(target, target.strides, target.name, Role.STATE)
            self.strides[tensor], self.buffers[tensor] = strides, self.buffers[target]

    def store(self, tensors: Iterable[Tensor], chosen: Mapping[Tensor, sizes.Shape]) -> None:
        """Gives each tensor a buffer, if it has none."""
        for tensor in tensors:
            if tensor in self.buffers:
                continue
            if isinstance(tensor, Source):
                self._add(tensor, tensor.strides, tensor.name, tensor.role)
            else:
                strides = chosen.get(tensor) or sizes.contiguous_strides(tensor.shape)
                self._add(tensor, strides, tensor.origin.name, Role.TEMPORARY)

    def _add(self, tensor: Tensor, strides: sizes.Shape, name: str, role: Role) -> None:
        is_dense = sizes.is_dense(tensor.shape, strides)
        length = tensor.numel if is_dense else sizes.span(tensor.shape, strides)
        self.strides[tensor] = strides
        self.buffers[tensor] = Buffer(name, tensor.dtype, length, role)

    def kernel(self, groups: Sequence[Group]) -> low_ir.Kernel:
        kernel = low_ir.Kernel(" | ".join(map(_name, groups)))
        first = next(iter(groups[0].members))
        if groups[0].family == Family.ROUTINE and isinstance(first, high_ir.Routine):
            kernel.operands = [self.buffers[tensor] for tensor in (first, *first.operands)]
            attributes = [self.program.size(size) for size in first.attributes]
            kernel.routine = {"name": first.name, "attributes": attributes}
        else:
            kernel.bodies = [self._body(group, kernel.operands) for group in groups]
        return kernel

    def _body(self, group: Group, operands: list[Buffer]) -> low_ir.Body:
        shape, row, point = _iteration_space(group)
        if (coarsening := self.coarsenings.get(group)) is None:
            copies = [self._stores(group, row, point)]
        else:
            shape = (sizes.product(coarsening.shape), *shape[1:])
            row, column, *_ = (*index.axes(shape), index.ZERO)
            copies = [
                self._stores(group, each.row, each.row * group.inner + column, each)
                for each in coarsening.neighbours(row, group.inner)
            ]
        body = low_ir.Body(self.program, operands, group.family, shape)
        walks = (scalar.walk(root for store in each for root in store.roots) for each in copies)
        # Neighbours advance in step, so that what they share need not stay long in registers.
        for value in itertools.chain.from_iterable(itertools.zip_longest(*walks)):
            if value is not None and value not in body.numbers:
                body.numbers[value] = self._value(body, value)
        for store in itertools.chain.from_iterable(copies):
            mask = None if store.mask is scalar.TRUE else body.numbers[store.mask]
            value_number = body.numbers[store.value]
            body.store(self.buffers[store.tensor], store.address, value_number, mask, store.atomic)
        return body

    def _stores(
        self, group: Group, row: Index, point: Index, neighbour: Neighbour | None = None
    ) -> list[_Store]:
        is_real = neighbour.is_real if neighbour else scalar.TRUE
        results: dict[Tensor, Scalar] = {}
        stores = []
        for tensor, member in group.members.items():
            step = member.step
            if isinstance(tensor, LogSumExp):
                stores += self._logsumexp(tensor, group.gemm, results[group.gemm])
                continue
            if isinstance(tensor, Gemm):
                at = _gemm_axes(group, tensor)
            else:
                domain = step.write.domain if step.write else tensor.domain
                at = index.unflatten(row if member.per_row else point, domain, member.strides)
            if neighbour and tensor is neighbour.tensor:
                own = (*neighbour.at, *at[tensor.rank :])
                found = scalar.rewrite(step.expressions, own, neighbour.clamped)
            else:
                found = scalar.rewrite(
                    step.expressions, at, lambda read: results.get(read.tensor, read)
                )
            if step.write:
                position, value, mask = found
                assert isinstance(position, scalar.Position)
                return [_Store(tensor, position.index, value, mask, step.write.atomic)]
            results[tensor] = value = _along_inner_axis(tensor, found, group.is_transposed)
            if tensor in self.buffers:
                address = self._address(tensor, at[: tensor.rank])
                stores.append(_Store(tensor, address, value, is_real))
        for step in group.side_outputs:
            tensor = step.tensor
            order = sizes.without_gaps(tensor.shape, self.strides[tensor])
            at = index.unflatten(point.within(tensor.numel), tensor.shape, order)
            (value,) = scalar.rewrite(step.expressions, at)
            mask = scalar.in_range(point, tensor.numel)
            stores.append(_Store(tensor, self._address(tensor, at), value, mask))
        return stores

    def _logsumexp(self, tensor: LogSumExp, attention: Tensor, mean: Scalar) -> list[_Store]:
        *row, column = index.axes(attention.shape)
        count, is_first = 1 + tensor.in_parts, scalar.position(column).eq(0)
        start = index.flatten(row, attention.shape[:2]) * count
        places = (index.unflatten(start + number, tensor.shape) for number in range(count))
        return [
            _Store(tensor, self._address(tensor, at), value, is_first)
            for at, value in zip(places, high_ir.logsumexp(mean, tensor.empty), strict=False)
        ]

    def _address(self, tensor: Tensor, at: Sequence[Index]) -> Index:
        return index.strided(at, self.strides[tensor])

    def _value(self, body: low_ir.Body, value: Scalar) -> int:
        dtype = DTYPE_NAMES[value.exact]
        arguments = [body.numbers[argument] for argument in value.arguments]
        match value:
            case scalar.Const():
                return body.add("const", dtype, value.bits)
            case scalar.Parameter():
                return body.add("scalar", dtype, self.scalars.setdefault(value, len(self.scalars)))
            case scalar.Position():
                return body.add("index", body.index(value.index))
            case Read():
                return body.load(
                    self.buffers[value.tensor], self._address(value.tensor, value.indices)
                )
            case scalar.Cast():
                return body.add("cast", dtype, *arguments)
            case scalar.Bitcast():
                return body.add("bitcast", *arguments)
            case scalar.Unpack():
                kind = {"i": "int", "u": "uint"}.get(value.field[0])
                field = {kind: int(value.field[1:])} if kind else value.field
                return body.add("unpack", field, *arguments)
            case scalar.Dequantize():
                return body.add("dequantize", *(*arguments, None)[:3])
            case scalar.Apply():
                return body.add("apply", value.op, arguments)
            case scalar.Select():
                return body.add("select", *arguments)
            case scalar.Checked():
                return body.add("checked", *arguments, self.program.size(value.size))
            case scalar.Transformed():
                return body.add(
                    "fourier", {"real": arguments[0]} if value.takes_real else arguments[0]
                )
            case scalar.Sorted():
                return body.add("sorted", *arguments)
            case scalar.Reduced():
                return body.add("scan" if value.running else "reduce", value.reduce_op, *arguments)
            case scalar.Contract():
                a, b = arguments
                contraction = {"axis": value.axis, "a": a, "b": b, "precision": value.precision}
                return body.add("contract", contraction)
            case scalar.SoftmaxRow():
                return body.add("softmax", *arguments, value.part)
            case scalar.SoftmaxContract():
                logit, b, *factor = arguments
                fields = {"b": b, "precision": value.precision}
                if factor:
                    fields["factor"] = factor[0]
                return body.add("softmax", logit, {"contract": fields})
            case scalar.Masked():
                body.mask = {name: body.numbers[part] for name, part in value.mask.items()}
                return arguments[0]
        raise TypeError(f"unknown scalar expression {type(value).__name__}")


def _name(group: Group) -> str:
    return ", ".join(dict.fromkeys(origin.name for step in group.steps for origin in step.origins))


def _along_inner_axis(tensor: Tensor, expressions: Sequence[Scalar], is_transposed: bool) -> Scalar:
    """An element of `tensor`, from its expressions at one point."""
    body = expressions[0]
    if isinstance(tensor, Attention):
        return body
    if isinstance(tensor, Gemm) and body.dtype == torch.float32:
        a, b = body.arguments[:: -1 if is_transposed else 1]
        precision = scalar.lossless_precision(a, b, otherwise=tensor.precision)
        return scalar.Contract(body.dtype, Over.K, a, packed.as_operand(b, precision), precision)
    if isinstance(tensor, Reduce | Scan):
        return scalar.Reduced(body.dtype, tensor.reduce_op, body, isinstance(tensor, Scan))
    if isinstance(tensor, high_ir.Fourier):
        return scalar.Transformed(tensor.dtype, body, tensor.takes_real)
    return scalar.Sorted(tensor.dtype, expressions[1], body) if isinstance(tensor, Sort) else body


def _swapped(group: Group, axes: tuple[_T, ...]) -> tuple[_T, ...]:
    return (axes[0], axes[2], axes[1], *axes[3:]) if group.is_transposed else axes


def _gemm_axes(group: Group, gemm: Tensor) -> index.Indices:
    """The GEMM's coordinates in terms of the kernel's axes."""
    return _swapped(group, index.axes(_swapped(group, gemm.domain)))


def _iteration_space(group: Group) -> tuple[sizes.Shape, Index, Index]:
    """The kernel's axes, and the numbers of a row and of a point in terms of them."""
    if group.family in (Family.GEMM, Family.ATTENTION):
        gemm = group.gemm
        point = index.flatten(_gemm_axes(group, gemm)[: gemm.rank], gemm.shape)
        return _swapped(group, gemm.domain), point, point
    shape = (group.rows,) if group.family == Family.MAP else (group.rows, group.inner)
    axes = index.axes(shape)
    return shape, axes[0], index.flatten(axes, shape)
