"""Chooses which dimension of each tensor runs fastest in memory, so that convolutions need no copy.

A convolution in a half type reads `Reordered` copies of its operands, which have their channels
side by side. Going backwards, that wish passes through maps to the GEMMs that produce them, unless
another reader objects. Going forwards, each tensor settles on a dimension, and a copy is dropped
if its source already lies that way. Arguments and outputs keep their strides.

A spectrogram needs the same choice, since `stft` gives a transposed view of its transforms.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..ir import index, sizes
from ..ir.high_ir import Fourier, Gemm, Map, Reduce, Reordered, Source, Tensor
from ..ir.scalar import Read
from ..ir.sizes import Shape
from .inline import Step, expand
from .outputs import Layouts

#: Two operands with so many inputs each leave a GEMM a binding for its result and one for scratch.
MOST_INPUTS = 3


@dataclass(frozen=True)
class Orders:
    """Empty for a graph that has no `Reordered` copy and no `Fourier`."""

    fastest: dict[Tensor, int] = field(default_factory=dict)
    #: Of the tensors that are computed with another dimension fastest than their last.
    strides: dict[Tensor, Shape] = field(default_factory=dict)


def choose_orders(steps: list[Step], layouts: Layouts) -> tuple[list[Step], Orders]:
    if not any(isinstance(step.tensor, Reordered | Fourier) for step in steps):
        return steps, Orders()
    chooser = _Chooser(steps, layouts)
    for step in reversed(steps):
        chooser.ask(step)
    for step in steps:
        chooser.settle(step)
    steps, fastest = chooser.without_needless_copies(steps), chooser.fastest
    strides = {
        tensor: layouts.get(tensor) or _strides(tensor.shape, fastest[tensor])
        for tensor in (step.tensor for step in steps)
        if _can_turn(tensor) and fastest[tensor] != _last(tensor.shape)
    }
    return steps, Orders(fastest, strides)


class _Chooser:
    def __init__(self, steps: Sequence[Step], layouts: Layouts) -> None:
        sources = (t for step in steps for t in step.inputs if isinstance(t, Source))
        given = {source: source.strides for source in sources} | layouts
        self.fastest = {tensor: _fastest(tensor.shape, each) for tensor, each in given.items()}
        #: The dimensions that suit all of a tensor's readers, if not every one does.
        self.accepted: dict[Tensor, set[int]] = {}
        self.wanted: dict[Tensor, int] = {}
        #: What a larger map reads, as a norm does its statistics.
        self.broadcast: set[Tensor] = set()

    def options(self, step: Step) -> set[int]:
        tensor = step.tensor
        if tensor in self.fastest:
            return {self.fastest[tensor]}
        if isinstance(tensor, Reordered):
            return {tensor.dim}
        usual = {_last(tensor.shape)}
        if not _can_turn(tensor):
            return usual
        dims = {dim for dim, size in enumerate(tensor.shape) if size != 1}
        dims -= {0} if isinstance(tensor, Gemm) else set()
        dims &= self.accepted.get(tensor, dims)
        if (wanted := self.wanted.get(tensor)) in dims and wanted is not None:
            # One transposing load costs what the copy would. Several cost more.
            return {wanted} if len(self._against(step, wanted)) <= 1 else usual
        return dims or usual

    def _against(self, step: Step, dim: int) -> set[Tensor]:
        """The inputs that are known to lie otherwise than a walk along `dim` reads them."""
        reads = step.reads if isinstance(step.tensor, Map) else ()
        return {
            read.tensor
            for read in reads
            if (moved := _moved(read, dim)) is not None
            and self.fastest.get(read.tensor, moved) != moved
        }

    def ask(self, step: Step) -> None:
        """Tells the inputs what suits this step, once all of its own readers have."""
        tensor = step.tensor
        if type(tensor) is Gemm:
            return  # It loads along whichever axis its operand runs.
        if isinstance(tensor, Map):
            options = self.options(step)
            is_wanted = options == {self.wanted.get(tensor)}
            self.broadcast.update(each for each in step.inputs if each.numel != tensor.numel)
            for read in step.reads:
                moved = [_moved(read, dim) for dim in options]
                if len(dims := [dim for dim in moved if dim is not None]) < len(options):
                    continue  # Some walk only broadcasts it, and then any order will do.
                if isinstance(tensor, Reordered):
                    self.wanted[read.tensor] = dims[0]
                else:
                    self._accept(read.tensor, dims, is_wanted)
        elif type(tensor) is Reduce:
            # Threads lie along a row, or else across rows.
            along = tensor.rank + _last(tensor.inner)
            row = index.axes(tensor.domain)[_last(tensor.shape)]
            # A norm is one kernel if it can store along its rows.
            is_norm = len(tensor.inner) == 1 and tensor in self.broadcast
            for read in step.reads:
                if (dim := _moved(read, along)) is not None:
                    places = enumerate(zip(read.indices, read.tensor.shape, strict=True))
                    whole = [n for n, (at, size) in places if size != 1 and at is row % size]
                    self._accept(read.tensor, [dim, *whole], is_wanted=is_norm)
        else:
            for source in step.inputs:
                self._accept(source, [_last(source.shape)], is_wanted=False)

    def _accept(self, tensor: Tensor, dims: Sequence[int], is_wanted: bool) -> None:
        """With `is_wanted`, the first of `dims` is better than the others."""
        self.accepted[tensor] = self.accepted.get(tensor, set(dims)).intersection(dims)
        if is_wanted:
            self.wanted.setdefault(tensor, dims[0])

    def settle(self, step: Step) -> None:
        """Given a choice, a map follows its inputs."""
        usual = _last(step.tensor.shape)

        def cost(dim: int) -> tuple[int, bool, int]:
            against = sum(sizes.example(each.numel) for each in self._against(step, dim))
            # Nothing lies against a dimension along which the inputs are only broadcast.
            is_read = any(_moved(read, dim) is not None for read in step.reads)
            return against if is_read or dim == usual else 2**63, dim != usual, -dim

        options = self.options(step)
        self.fastest[step.tensor] = min(options, key=cost) if len(options) > 1 else min(options)

    def without_needless_copies(self, steps: Sequence[Step]) -> list[Step]:
        replaced: dict[Tensor, Step] = {}
        copies = [(step, step.tensor) for step in steps if isinstance(step.tensor, Reordered)]
        kept: dict[object, Tensor] = {}
        for step, tensor in copies:
            key = step.expressions, tensor.shape, tensor.dim
            if key in kept:
                twin = kept[key][index.axes(tensor.shape)]
                replaced[tensor] = Step(tensor, (twin,), step.origins)
            elif self._is_needless(step, tensor):
                replaced[tensor] = step
            else:
                kept[key] = tensor
        return [expand(step, replaced) for step in steps if step.tensor not in replaced]

    def _is_needless(self, step: Step, copy: Reordered) -> bool:
        if step.can_fault or len(step.inputs) > MOST_INPUTS:
            return False
        # A dequantized weight is never stored.
        if copy.is_optional or not all(each.dtype.is_floating_point for each in step.inputs):
            return True
        is_narrowed = any(each.dtype != copy.dtype for each in step.inputs)
        return not is_narrowed and not self._against(step, copy.dim)


def _can_turn(tensor: Tensor) -> bool:
    """A GEMM turns by trading its rows for its columns."""
    return isinstance(tensor, Map) or (type(tensor) is Gemm and not tensor.is_gemv)


def _last(shape: Shape) -> int:
    return max((dim for dim, size in enumerate(shape) if size != 1), default=0)


def _fastest(shape: Shape, strides: Shape) -> int:
    moving = [dim for dim, size in enumerate(shape) if size != 1 and strides[dim] != 0]
    return min(moving, key=lambda dim: sizes.example(strides[dim]), default=0)


def _moved(read: Read, axis: int) -> int | None:
    """The dimension of the tensor that a step along the reader's axis moves first, if any."""
    for dim in reversed(range(len(read.indices))):
        leaves = read.indices[dim].leaves()
        if any(isinstance(leaf, index.Axis) and leaf.number == axis for leaf in leaves):
            return dim
    return None


def _strides(shape: Shape, fastest: int) -> Shape:
    *others, _ = sizes.contiguous_strides((*shape[:fastest], *shape[fastest + 1 :], shape[fastest]))
    return (*others[:fastest], 1, *others[fastest:])
