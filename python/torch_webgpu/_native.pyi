from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypedDict, TypeVar, final, type_check_only

import torch

__all__ = [
    "Allocator",
    "CallCache",
    "DeviceLost",
    "Event",
    "Launch",
    "Layouts",
    "Model",
    "Program",
    "Readback",
    "Storage",
    "adapters",
    "allocate",
    "browser_plan",
    "buffers_created",
    "calls_replayed",
    "digest",
    "empty_cache",
    "has_timestamps",
    "kernels_tuned",
    "limits",
    "lose_device",
    "lose_submit",
    "memory_in_use",
    "open_adapter",
    "read",
    "read_cache",
    "scalar_ops",
    "set_signal_handler",
    "settle",
    "stats",
    "synchronize",
    "total_memory",
    "translate_new_shaders",
    "upload",
    "with_stand_ins",
    "without_signals",
    "write",
    "write_cache",
]

_Result = TypeVar("_Result")

@type_check_only
class Adapter(TypedDict):
    name: str
    backend: str
    device_type: str
    driver: str
    software: bool
    selected: bool

class DeviceLost(RuntimeError): ...

@final
class Storage:
    @property
    def nbytes(self) -> int: ...

@final
class Allocator:
    def __new__(
        cls, shape: Sequence[int], strides: Sequence[int], dtype: tuple[int, int], nbytes: int
    ) -> Allocator: ...
    def __call__(self, *args: NoReturn, **kwargs: NoReturn) -> torch.Tensor: ...
    def exactly(self) -> torch.Tensor: ...

@final
class Layouts:
    def __new__(cls, tensors: list[torch.Tensor], written: Sequence[int]) -> Layouts: ...
    def addresses(self, tensors: list[torch.Tensor]) -> list[int] | None: ...

@final
class CallCache:
    def __new__(
        cls, resolve: Callable[..., Callable[[list[Any]], Any]], open_floats: set[int | str]
    ) -> CallCache: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

@final
class Launch:
    def __new__(
        cls,
        program: Program,
        symbols: Sequence[int],
        scalars: Callable[[list[Any]], Sequence[int]] | None,
        inputs: tuple[Sequence[int], Sequence[int]],
        outputs: Sequence[Allocator],
        returned: int | Sequence[int],
        general: tuple[Callable[[list[Any]], Any], Callable[[], object]],
    ) -> Launch: ...
    def __call__(self, leaves: list[Any]) -> Any: ...

@final
class Event:
    def __new__(cls, timed: bool) -> Event: ...
    def has_passed(self, wait: bool) -> bool: ...
    def seconds_until(self, end: Event) -> float: ...

@final
class Readback:
    def __new__(cls, source: int, nbytes: int) -> Readback: ...
    def receive(self) -> bytes: ...

@final
class Model:
    def __new__(cls, path: str) -> Model: ...
    @property
    def entry_points(self) -> list[tuple[str, bytes, bool]]: ...
    def output_shapes(
        self, name: str, inputs: Sequence[tuple[str, str, Sequence[int], int, int]]
    ) -> list[list[int]]: ...
    def run(
        self,
        name: str,
        inputs: Sequence[tuple[str, str, Sequence[int], int, int]],
        outputs: Sequence[tuple[int, int]],
        seed: int,
    ) -> None: ...
    def run_on_device(
        self,
        name: str,
        inputs: Sequence[tuple[str, str, Sequence[int], int, int]],
        outputs: Sequence[tuple[int, int]],
        seed: int,
    ) -> None: ...
    def reset(self) -> None: ...

@final
class Program:
    def __new__(
        cls, low_ir: bytes, tune_thoroughly: bool = False, replays: bool = False
    ) -> Program: ...
    def set_single_op(self) -> None: ...
    def text(self) -> str: ...
    def run(
        self,
        symbols: Sequence[int],
        scalars: Sequence[int],
        buffers: Sequence[Storage | int | tuple[int, int]],
    ) -> None: ...
    def plan(
        self, symbols: Sequence[int], target: str | None = None, config: str = "{}"
    ) -> tuple[list[tuple[str, str, int]], list[list[str]]]: ...
    def profile(
        self,
        symbols: Sequence[int],
        scalars: Sequence[int],
        buffers: Sequence[Storage | int | tuple[int, int]],
        timing: tuple[float, int, str],
    ) -> list[tuple[str, str, float, str, int, int]]: ...

def adapters() -> list[Adapter]: ...
def open_adapter() -> Adapter: ...
def limits() -> tuple[int, int]: ...
def stats() -> dict[str, int]: ...
def buffers_created() -> int: ...
def calls_replayed() -> int: ...
def kernels_tuned() -> int: ...
def read_cache(name: str) -> bytes | None: ...
def write_cache(name: str, contents: bytes) -> None: ...
def scalar_ops() -> list[tuple[str, int]]: ...
def browser_plan(low_ir: bytes, manifest: bytes) -> tuple[bytes, bool]: ...
def translate_new_shaders(folder: str | None = None) -> int: ...
def upload(address: int, nbytes: int) -> Storage: ...
def allocate(nbytes: int) -> Storage: ...
def write(target: int, source: int, nbytes: int) -> None: ...
def read(source: int, target: int, nbytes: int) -> None: ...
def synchronize() -> None: ...
def empty_cache() -> None: ...
def memory_in_use(reset: bool) -> tuple[int, int]: ...
def total_memory() -> int | None: ...
def digest(address: int, nbytes: int) -> int: ...
def has_timestamps() -> bool: ...
def lose_device() -> None: ...
def lose_submit() -> None: ...
def set_signal_handler(number: int, handler: Callable[..., object]) -> None: ...
def without_signals(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result: ...
def with_stand_ins(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result: ...
def settle(
    result: _Result, keep: Callable[[BaseException], object], _owner: object
) -> Callable[[], _Result]: ...
