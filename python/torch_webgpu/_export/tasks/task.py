"""What the site needs to know of a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from ..loading import LoadedModel
from ..writing import EntryPoint

SAMPLE_TEXT = "The quick brown fox jumps over the lazy dog, and then it"
#: The most texts or images in one call.
BATCH = 16


class Task(ABC):
    name: ClassVar[str]
    #: The class of transformers that loads its models.
    loader: ClassVar[Any]
    #: What `answer` gives, in words.
    answers: ClassVar[str]
    tokenizer: Any = None

    @abstractmethod
    def __init__(self, source: str, model: Any, context: int | None) -> None:
        """`source` is the name or the folder that the model came from."""

    @abstractmethod
    def entry_points(self) -> dict[str, EntryPoint]: ...

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Its own fields of the site's config."""

    @abstractmethod
    def answer(self, file: LoadedModel) -> Tensor:
        """What the exported file gives for a sample input."""

    @abstractmethod
    def reference(self, model: Any) -> Tensor:
        """The same from PyTorch, after `answer`, with the library's own preprocessing."""


def context_of(config: Any, wanted: int | None, usual: int) -> int:
    """The most tokens that a file takes."""
    names = ("max_position_embeddings", "max_target_positions")
    most = next((n for name in names if isinstance(n := getattr(config, name, None), int)), None)
    if wanted is None:
        return min(usual, most or usual)
    if type(wanted) is not int or not 4 <= wanted <= (most or wanted):
        allowed = f"from 4 to {most}, which is the model's limit" if most else "of at least 4"
        raise ValueError(f"The context is {wanted!r}. Fix: pass a number of tokens {allowed}.")
    return wanted
