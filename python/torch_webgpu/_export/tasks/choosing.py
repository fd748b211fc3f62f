"""Finds the task that a model was saved for, and loads the model for it."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from . import hub
from .embeddings import Embeddings
from .images import ImageClassification
from .language import TextGeneration
from .speech import SpeechToText
from .task import Task

TASKS = {
    each.name: each for each in (TextGeneration, Embeddings, ImageClassification, SpeechToText)
}
#: The tables of transformers that list each task's architectures.
_TABLES = {
    SpeechToText: "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES",
    ImageClassification: "MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES",
    TextGeneration: "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    Embeddings: "MODEL_MAPPING_NAMES MODEL_FOR_MASKED_LM_MAPPING_NAMES "
    "MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES",
}


def task_of(source: str, name: str | None) -> type[Task]:
    """The task with that name, or else the one that the model was saved for."""
    config = hub.load(transformers.AutoConfig, source)
    if name:
        return TASKS[name]
    # Without the Hub, the architecture alone decides.
    with contextlib.suppress(ConnectionError):
        if hub.read_json(source, "modules.json"):
            return Embeddings
    # timm's files name no class of transformers.
    if config.model_type == "timm_wrapper" and config.num_labels:
        return ImageClassification
    for task, tables in _TABLES.items():
        if any(_is_listed(config, table) for table in tables.split()):
            return task
    # Such a model also sees images, and transformers can load its text's part alone.
    if _is_listed(config, "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES") and (
        config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    ):
        return TextGeneration
    raise ValueError(
        f"{source} is saved as {config.architectures}, which is for none of a site's tasks. Fix: "
        f"pass --task with one of {', '.join(TASKS)}, or call torch_webgpu.export on the model."
    )


def _is_listed(config: Any, table: str) -> bool:
    listed = getattr(modeling_auto, table).get(config.model_type, ())
    names = [listed] if isinstance(listed, str) else listed
    return any(name in names for name in config.architectures or ())


def load_model(task: type[Task], source: str, dtype: str) -> Any:
    loader = task.loader_for(hub.load(transformers.AutoConfig, source))
    with hub.explaining(
        f"{source} cannot be loaded for {task.name}",
        "check that the model is one for that task, and has its weights: whole files, not "
        "pointers of Git LFS, with the sizes that config.json gives",
    ):
        model, info = loader.from_pretrained(
            source, dtype=getattr(torch, dtype), trust_remote_code=False, output_loading_info=True
        )
    # Embeddings do not use the pooler, which many checkpoints lack.
    if missing := sorted(name for name in info["missing_keys"] if "pooler" not in name):
        raise ValueError(
            f"{source} has no {missing[0]}, which {task.name} needs, so that would be random. "
            "Fix: use a model that was trained for that task."
        )
    if model.can_generate():
        with contextlib.suppress(ConnectionError):
            _check_generation_config(source)
    return model.eval()


def _check_generation_config(source: str) -> None:
    """transformers passes over one that is not JSON, and takes any value."""
    settings = hub.read_json(source, "generation_config.json") or {}
    for name in "eos_token_id", "temperature", "top_k", "top_p", "min_p", "repetition_penalty":
        value = settings.get(name)
        items = [] if value is None else value if isinstance(value, list) else [value]
        if not all(isinstance(each, int | float) and math.isfinite(each) for each in items):
            raise ValueError(
                f"{name} is {value!r} in generation_config.json of {source}. "
                "Fix: write a number there, without quotes."
            )
