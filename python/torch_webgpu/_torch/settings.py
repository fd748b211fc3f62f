"""The backend's mode and options, and its switches in the environment.

Letter case and spaces round a word do not matter.
"""

import os
from collections.abc import Mapping
from typing import Any

_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")
_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _plain(word: object) -> str:
    return str(word).strip().lower()


def is_on(variable: str) -> bool:
    setting = os.environ.get(variable, "")
    if _plain(setting) not in _ON + _OFF:
        raise ValueError(f"{variable} is {setting!r}. Fix: set it to 1 or 0, or unset it.")
    return _plain(setting) in _ON


def tunes_thoroughly(mode: str | None) -> bool:
    if mode is not None and _plain(mode) not in _MODES:
        raise ValueError(f"Unknown mode {mode!r}. Fix: use one of {', '.join(_MODES)}.")
    return "autotune" in _plain(mode)


def allows_fallback(options: Mapping[str, Any]) -> bool:
    if unknown := sorted(str(name) for name in options if _plain(name) != "cpu_fallback"):
        raise ValueError(f"Unknown options {unknown}. Fix: leave out all but cpu_fallback.")
    for choice in options.values():
        if not isinstance(choice, bool):
            raise TypeError(f"The option cpu_fallback is {choice!r}. Fix: pass True or False.")
        return choice
    return is_on("TORCH_WEBGPU_CPU_FALLBACK")
