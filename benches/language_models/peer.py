"""Times llama.cpp's Vulkan back end with `llama-bench`."""

import json
import os
import statistics
import subprocess
from pathlib import Path

from .rows import Row

#: With and without NVIDIA's second kind of cooperative matrices. Neither is always the faster.
MODES = {"default": {}, "coopmat1": {"GGML_VK_DISABLE_COOPMAT2": "1"}}


def measure(program: str, row: Row, file: Path, mode: str, repeats: int) -> dict[str, float]:
    """The median tokens a second, for each kind of work."""
    prompt = row.prompt if "prefill" in row.targets else 0
    options = {"-m": file, "-p": prompt, "-n": row.new_tokens, "-d": row.context, "-r": repeats}
    options |= {"-ngl": 99, "-fa": 1, "-o": "json"}
    command = [program, *(str(word) for pair in options.items() for word in pair)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | MODES[mode])
    if done.returncode:
        raise RuntimeError(f"llama-bench failed: {done.stderr[-1000:]}")
    tests = json.loads(done.stdout)
    if not all("Vulkan" in test["backends"] and test["gpu_info"] for test in tests):
        raise RuntimeError("llama-bench ran on no Vulkan device.")
    return {
        "decode" if test["n_gen"] else "prefill": statistics.median(test["samples_ts"])
        for test in tests
    }
