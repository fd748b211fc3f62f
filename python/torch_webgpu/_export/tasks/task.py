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
#: The settings of a generation config that no site applies, with the values that have no effect.
_UNPLAYED = {
    "bad_words_ids": [], "begin_suppress_tokens": [], "epsilon_cutoff": 0, "eta_cutoff": 0,
    "forced_bos_token_id": None, "min_length": 0, "min_new_tokens": 0, "no_repeat_ngram_size": 0,
    "num_beams": 1, "sequence_bias": [], "stop_strings": [], "suppress_tokens": [], "typical_p": 1,
}  # fmt: skip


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

    @classmethod
    def loader_for(cls, config: Any) -> Any:
        return cls.loader

    @abstractmethod
    def entry_points(self) -> dict[str, EntryPoint]: ...

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Its own fields of the site's config."""

    def notes(self) -> list[str]:
        """Where the site will not do as the model's own files say."""
        return []

    @abstractmethod
    def answer(self, file: LoadedModel) -> Tensor:
        """What the exported file gives for a sample input."""

    @abstractmethod
    def reference(self, model: Any) -> Tensor:
        """The same from PyTorch, after `answer`, with the library's own preprocessing."""


def generation_notes(model: Any, played: tuple[str, ...] = ()) -> list[str]:
    ignored = [
        name
        for name, neutral in _UNPLAYED.items()
        if name not in played
        and getattr(model.generation_config, name, None) not in (None, neutral)
    ]
    note = (
        f"The site ignores {', '.join(ignored)} of the generation config, so its text may differ "
        "from that of generate. Fix: try the page, and steer it with the options that it has."
    )
    return [note] if ignored else []


def context_of(config: Any, wanted: int | None, usual: int) -> int:
    """The most tokens that a file takes."""
    names = ("max_position_embeddings", "max_target_positions", "max_seq_len")
    limits = (getattr(config, name, None) for name in names)
    # A model with no limit may say -1.
    most = next((each for each in limits if isinstance(each, int) and each > 0), None)
    if wanted is None:
        return min(usual, most or usual)
    if type(wanted) is not int or not 4 <= wanted <= (most or wanted):
        allowed = f"from 4 to {most}, which is the model's limit" if most else "of at least 4"
        raise ValueError(f"The context is {wanted!r}. Fix: pass a number of tokens {allowed}.")
    return wanted
