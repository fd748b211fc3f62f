"""The backend's mode and options, and its switches in the environment.

Letter case and spaces round a word do not matter.
"""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


class Mode(NamedTuple):
    tunes_thoroughly: bool = False
    replays: bool = False


DEFAULT_MODE = Mode()
_MODES = {
    "default": DEFAULT_MODE,
    "reduce-overhead": Mode(replays=True),
    "max-autotune": Mode(tunes_thoroughly=True, replays=True),
    "max-autotune-no-cudagraphs": Mode(tunes_thoroughly=True),
}


def _plain(word: object) -> str:
    return str(word).strip().lower()


def is_on(variable: str) -> bool:
    setting = os.environ.get(variable, "")
    if _plain(setting) not in _ON + _OFF:
        raise ValueError(f"{variable} is {setting!r}. Fix: set it to 1 or 0, or unset it.")
    return _plain(setting) in _ON


def mode_named(mode: str | None) -> Mode:
    if mode is not None and _plain(mode) not in _MODES:
        raise ValueError(f"Unknown mode {mode!r}. Fix: use one of {', '.join(_MODES)}.")
    return _MODES.get(_plain(mode), DEFAULT_MODE)


def mode_of_inductor(config: Mapping[str, Any]) -> str:
    """The mode that `torch.compile` turned into these settings of its default backend."""
    mode = Mode(bool(config.get("max_autotune")), bool(config.get("triton.cudagraphs")))
    return next(name for name, each in _MODES.items() if each == mode)


def allows_fallback(options: Mapping[str, Any]) -> bool:
    if unknown := sorted(str(name) for name in options if _plain(name) != "cpu_fallback"):
        raise ValueError(f"Unknown options {unknown}. Fix: leave out all but cpu_fallback.")
    for choice in options.values():
        if not isinstance(choice, bool):
            raise TypeError(f"The option cpu_fallback is {choice!r}. Fix: pass True or False.")
        return choice
    return is_on("TORCH_WEBGPU_CPU_FALLBACK")
