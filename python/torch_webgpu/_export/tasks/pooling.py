"""From the states of a text's tokens to its embedding, by the files of sentence-transformers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import hub


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


#: From the states, batch × tokens × width, and the mask, batch × tokens × 1.
_MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, _: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _mean,
    "mean_sqrt_len": lambda states, mask: _mean(states, mask) * mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _mean(states, mask * (mask.cumsum(1) == mask.sum(1, True))),
}
_EMBEDDING = "sentence_embedding"
#: Settings with which a module would read or give something else than its plain result.
_PLAIN = {"module_input_name": _EMBEDDING, "module_output_name": _EMBEDDING, "use_residual": False}


class Normalize(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return nn.functional.normalize(embeddings)


class Pooling(nn.Module):
    def __init__(self, mode: str, steps: Sequence[nn.Module]) -> None:
        super().__init__()
        self.mode, self.steps = mode, nn.Sequential(*steps)
        self.is_normalized = bool(steps) and isinstance(steps[-1], Normalize)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        embeddings: Tensor = self.steps(_MODES[self.mode](states.float(), mask[..., None]))
        return embeddings


def pooling_of(source: str) -> Pooling:
    if not (listed := hub.read_json(source, "modules.json")):
        return Pooling("mean", [Normalize()])
    try:
        modules = [(each["type"].rpartition(".")[2], each["path"]) for each in listed]
    except (AttributeError, KeyError, TypeError):
        raise ValueError(
            f"modules.json of {source} is malformed. Fix: give each module a type and a path."
        ) from None
    first, *others = [each for each in modules if each[0] != "Transformer"] or [("Pooling", "")]
    if first[0] != "Pooling":
        raise _unsupported(f"a module {first[0]} before its pooling")
    return Pooling(_mode(_config(source, *first)), [_step(source, *each) for each in others])


def _config(source: str, kind: str, path: str) -> dict[str, Any]:
    settings = path and hub.read_json(source, f"{path}/config.json")
    if not (settings and isinstance(settings, dict)):
        raise ValueError(
            f"{source} has a modules.json, and no config of a {kind} module. "
            "Fix: pass the whole folder of a model for embeddings, with its subfolders."
        )
    return settings


def _mode(settings: dict[str, Any]) -> str:
    modes = settings.get("pooling_mode") or [
        name.removeprefix("pooling_mode_")
        for name, is_on in settings.items()
        if name.startswith("pooling_mode_") and is_on
    ]
    mode = " and ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    if (mode := mode.removesuffix("_tokens").removesuffix("_token")) not in _MODES:
        raise _unsupported(f"the pooling {mode!r}")
    return mode


def _step(source: str, kind: str, path: str) -> nn.Module:
    if kind == "Normalize":
        return Normalize()
    if kind != "Dense":
        raise _unsupported(f"a module {kind}")
    settings = _config(source, kind, path)
    for name, plain in _PLAIN.items():
        if (settings.get(name) or plain) != plain:
            raise _unsupported(f"a module Dense with its own {name}")
    activation = str(settings.get("activation_function", "torch.nn.Tanh"))
    if not activation.startswith("torch.nn."):
        raise _unsupported(f"the activation {activation}")
    weights = hub.read_weights(source, path)
    with hub.explaining(f"{path} of {source} is not a Dense module", "save the model again"):
        sizes = (settings["in_features"], settings["out_features"], settings.get("bias", True))
        function = getattr(nn, activation.rpartition(".")[2])()
        dense = nn.Sequential()
        dense.add_module("linear", nn.Linear(*sizes, dtype=torch.float32))
        dense.load_state_dict(weights)
        return dense.append(function).eval()


def _unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"The model has {what}. A site pools by one of {list(_MODES)}, and then applies plain "
        "Dense and Normalize modules. Fix: call torch_webgpu.export on a wrapper with that step."
    )
