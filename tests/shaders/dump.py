"""Writes the snapshots' shaders to files, for other compilers. It needs no adapter."""

import argparse
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from support.graphs import NAMES, program
from support.targets import TARGETS
from torch_webgpu import _native


def translations(target, **changes):
    """For each default dispatch, its name and its shader in each language that can hold it."""
    for name in NAMES:
        low_ir, symbols = program(name)
        described = json.dumps(TARGETS[target] | changes)
        dispatches = _native.Program(low_ir).translate(symbols, described)
        for number, (wgsl, spirv, msl, hlsl) in enumerate(dispatches):
            texts = {"wgsl": wgsl, "metal": msl, "hlsl": hlsl}
            forms = {suffix: text.encode() for suffix, text in texts.items() if text}
            yield f"{name}-{number}", {**forms, "spv": spirv}


def dump(folder, targets):
    for target in targets:
        (folder / target).mkdir(parents=True, exist_ok=True)
        for name, forms in translations(target):
            for suffix, content in forms.items():
                (folder / target / f"{name}.{suffix}").write_bytes(content)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}")
    arguments = parser.parse_args()
    dump(arguments.folder, arguments.targets or TARGETS)
