"""A compiled graph: binds one call's tensors to a program's buffers, and crosses into Rust once."""

from __future__ import annotations

import functools
import itertools
import operator
import traceback
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

from .. import _native
from .._artifact import CallValues, Home, Layout, Signature
from .._torch import packed_int4
from .._torch.guards import alike
from .._torch.layout import check_storage, is_lazy, lies_as, relocated, restrided
from .._torch.private import address, takes_boxed_arguments
from . import handles, weights
from .aliases import AliasSearch
from .allocation import allocator, memory_of
from .outputs import new_on_host

_T = TypeVar("_T")

#: What takes the place of `Program.run` while the profiler is at work.
launcher: ContextVar[Callable[..., None] | None] = ContextVar("launcher", default=None)

#: GPU memory, the address of a tensor on the device, or a host address and a length.
Buffer = _native.Storage | int | tuple[int, int]
#: Inputs that the program wrote a copy of, each with that copy.
WriteBacks = Sequence[tuple[torch.Tensor, torch.Tensor]]

# Looking up an enum's member is slow for a path that runs once a weight.
_WEIGHT, _DEVICE = Home.WEIGHT, Home.DEVICE
#: An empty tensor has no address.
_NOTHING = (0, 0)


class Sized:
    """A graph's buffers at one call's sizes."""

    def __init__(self, inputs: list[Layout], outputs: list[Layout], written: Sequence[int]) -> None:
        self.inputs, self.outputs = inputs, outputs
        #: What makes each output that is a tensor of the device.
        self.allocators = [allocator(each) if each.home is _DEVICE else None for each in outputs]
        homes = [layout.home if layout.nbytes else None for layout in inputs]
        #: The numbers of the many inputs that are bound together, and those of the others.
        self.home = _DEVICE if _DEVICE in homes else _WEIGHT
        self.many = [number for number, home in enumerate(homes) if home is self.home]
        self.others = [number for number, home in enumerate(homes) if home is not self.home]
        self.pick_many = _picker(self.many)
        self._written = [self.many.index(n) for n in written if homes[n] is self.home]
        #: The buffers of those inputs, if they lie as in the call that was remembered.
        self.bind_together: Callable[[list[torch.Tensor]], Sequence[Buffer] | None] = lambda _: None

    def remember(self, many: list[torch.Tensor]) -> None:
        """Notes how those inputs were laid out in a call that had to copy none."""
        layouts = [self.inputs[number] for number in self.many]
        if self.home is _DEVICE:
            addresses = self.bind_together = _native.Layouts(many, self._written).addresses
            if any(each.dtype.is_complex for each in layouts):
                self.bind_together = lambda now: (
                    None if any(map(torch.Tensor.is_conj, now)) else addresses(now)
                )
        elif all(
            each.stride() == as_traced.strides
            for each, as_traced in zip(many, layouts, strict=True)
        ):
            are_alike, kinds = alike(many), tuple((each.dtype, each.nbytes) for each in layouts)
            self.bind_together = lambda now: (
                weights.find_all(now, kinds) if are_alike(*now) else None
            )


class CompiledGraph:
    def __init__(self, program: _native.Program | None, signature: Signature) -> None:
        """`program` is `None` if there is nothing to compute."""
        self.program, self.signature = program, signature
        numbered = enumerate(signature.inputs)
        #: The numbers of the input buffers that the program writes to.
        self.written = written = [
            n for n, at in numbered if isinstance(at, int) and at in signature.updated
        ]
        self.sized = functools.lru_cache(32)(
            lambda symbols: Sized(*signature.layouts(dict(symbols)), written)
        )
        self._constants = [at for at in signature.inputs if not isinstance(at, int)]
        behind = itertools.count(-len(self._constants))
        self._pick_inputs = _picker(
            [at if isinstance(at, int) else next(behind) for at in signature.inputs]
        )
        self._is_new = True
        takes_boxed_arguments(self)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        results, write_backs = with_retry(functools.partial(self._run, arguments))
        for target, copy in write_backs:
            target.detach().copy_(copy)
        return results

    def _run(self, arguments: list[Any]) -> tuple[list[Any], WriteBacks]:
        if self.program is not None:
            self.program.anticipate()
        call, sized, inputs = self._read(arguments)
        copies: list[torch.Tensor] = []
        buffers, write_backs = self._bind(inputs, sized, copies)
        outputs = [
            new_output(*pair, buffers) for pair in zip(sized.outputs, sized.allocators, strict=True)
        ]
        if self.program is not None:
            symbols, scalars = self._numbers(call)
            (launcher.get() or _native.Program.run)(self.program, symbols, scalars, buffers)
        return [result(call, outputs) for result in self.signature.results], write_backs

    def _read(self, arguments: list[Any]) -> tuple[CallValues, Sized, list[torch.Tensor]]:
        """A call's values, its buffers' layouts and the tensor for each input buffer."""
        signature = self.signature
        call = CallValues(arguments, signature.bind_symbols(arguments))
        sized = self.sized(tuple(call.symbols.items()))
        return call, sized, self._pick_inputs([*arguments, *self._constants])

    def _numbers(self, call: CallValues) -> tuple[list[int], list[int]]:
        """The program's symbols and scalars."""
        symbols = [call.symbols[name] for name in self.signature.symbols]
        return symbols, [bits(call) for bits in self.signature.scalars]

    def _bind(
        self, inputs: list[torch.Tensor], sized: Sized, copies: list[torch.Tensor]
    ) -> tuple[list[Buffer], WriteBacks]:
        """The buffer of each input, and what `_separate` returns."""
        weights.heed_other_threads()
        search, self._is_new = AliasSearch(inputs, self._is_new), False
        many = sized.pick_many(inputs)
        if (together := sized.bind_together(many)) is not None:
            buffers = list(together)
            for number in sized.others:
                buffers.insert(number, _input(inputs[number], sized.inputs[number], copies, search))
            return buffers, ()
        write_backs = self._separate(inputs, sized.inputs) if self.written else ()
        buffers = [_input(*pair, copies, search) for pair in zip(inputs, sized.inputs, strict=True)]
        if many and not (copies or write_backs):
            sized.remember(many)
        return buffers, write_backs

    def _separate(self, inputs: list[torch.Tensor], layouts: Sequence[Layout]) -> WriteBacks:
        """Gives each input that is written a storage to itself, by copying where that is needed.

        Returns the written inputs that were replaced, each with its copy.
        """
        written: dict[int, int] = {}
        write_backs = []
        for number in self.written:
            tensor, layout = inputs[number], layouts[number]
            is_first = written.setdefault(memory_of(tensor), number) == number
            if is_lazy(tensor) or not (is_first and lies_as(tensor, layout.strides)):
                inputs[number] = restrided(tensor, layout.strides)
                write_backs.append((tensor, inputs[number]))
        for number, tensor in enumerate(inputs):
            if written.get(memory_of(tensor), number) != number:
                inputs[number] = relocated(tensor)
        return write_backs


def _picker(positions: list[int]) -> Callable[[list[Any]], list[Any]]:
    """What takes the items at `positions` from a list, with no loop in Python over many."""
    if len(positions) < 2:
        return lambda items: [items[at] for at in positions]
    pick = operator.itemgetter(*positions)
    return lambda items: list(pick(items))


def with_retry(run: Callable[[], _T]) -> _T:
    """Runs it once more if it fails for lack of memory that the weights' copies can give back."""
    serial = weights.next_serial()
    try:
        return run()
    except (torch.OutOfMemoryError, _native.DeviceLost) as error:
        # The host still has the weights. What lived on a lost GPU alone raises again.
        if not _give_back(error, serial) and isinstance(error, torch.OutOfMemoryError):
            raise
        try:
            return run()
        except torch.OutOfMemoryError as again:
            _give_back(again, serial)
            raise again from None


def _give_back(error: Exception, serial: int) -> bool:
    """Frees the weights' copies, which are a cache. Says whether any is older than the call."""
    # Its traceback would keep the call's buffers alive.
    traceback.clear_frames(error.__traceback__)
    had_older = weights.give_back(serial)
    _native.empty_cache()
    return had_older


def _input(
    tensor: torch.Tensor, layout: Layout, copies: list[torch.Tensor], search: AliasSearch
) -> Buffer:
    """The buffer for an input. A copy made on the way goes into `copies`, to outlive the call."""
    home, nbytes = layout.home, layout.nbytes
    if home is Home.HANDLE:
        return handles.behind(tensor)
    is_at_home = not tensor.is_cpu if home is _DEVICE else tensor.is_cpu
    # Some releases of Dynamo skip a parameter's guards, and miss an assignment to its `.data`.
    if tensor.dtype != layout.dtype or tensor.shape != layout.shape or not is_at_home:
        raise RuntimeError(
            f"A tensor that was compiled as {layout.dtype} {layout.shape} is now {tensor.dtype} "
            f"{tuple(tensor.shape)} on {tensor.device}. Fix: call torch.compiler.reset() after "
            "changing a weight's dtype, shape or device."
        )
    is_as_traced = not is_lazy(tensor) and (
        tensor.stride() == layout.strides or lies_as(tensor, layout.strides)
    )
    if home is _DEVICE:
        if not is_as_traced:
            copies.append(tensor := restrided(tensor, layout.strides))
        return tensor.data_ptr() or _NOTHING
    if not nbytes:
        return _NOTHING
    if home is Home.PACKED_INT4:
        return weights.keep_rearranged(tensor, home, nbytes, packed_int4.packed, search)
    if not is_as_traced:
        rearrange = functools.partial(restrided, strides=layout.strides)
        if home is _WEIGHT:
            form = (layout.strides, tensor.is_conj(), tensor.is_neg())
            return weights.keep_rearranged(tensor, form, nbytes, rearrange, search)
        copies.append(rearrange(tensor))
        return address(copies[-1]), nbytes
    if home is _WEIGHT:
        return weights.keep(tensor, nbytes, search)
    check_storage(tensor, nbytes)
    # Backward graphs get weights as plain inputs, so every input is looked up.
    return weights.find(tensor, nbytes) or (address(tensor), nbytes)


def new_output(
    layout: Layout, allocate: _native.Allocator | None, buffers: list[Buffer]
) -> torch.Tensor:
    """A fresh tensor, whose buffer is added to `buffers`."""
    if allocate is not None:
        tensor = allocate()
        buffers.append(tensor.data_ptr() or _NOTHING)
        return tensor
    if layout.home is Home.HANDLE:
        storage = _native.allocate(layout.nbytes)
        buffers.append(storage)
        return handles.stand_in(storage, layout.shape, layout.dtype)
    tensor = new_on_host(layout.shape, layout.strides, layout.dtype)
    buffers.append((tensor.data_ptr(), layout.nbytes))
    return tensor
