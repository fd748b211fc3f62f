"""The frozen model files and programs of each format version, which `freeze.py` wrote."""

from pathlib import Path

import pytest
from safetensors import safe_open

from support.helpers import assert_close

FOLDER = Path(__file__).parent


def each_frozen(suffix):
    paths = [path.with_suffix(suffix) for path in sorted(FOLDER.glob("v*/*.calls"))]
    found = [path for path in paths if path.exists()]
    return pytest.mark.parametrize("path", found, ids=lambda p: f"{p.parent.name}/{p.stem}")


def assert_old_answers(path, run):
    """`run` takes each stored call's inputs by name, in order, and gives its outputs by name."""
    calls = {}
    with safe_open(path.with_suffix(".calls"), "pt") as file:
        terms = int(file.metadata()["terms"])
        for key in file.keys():  # noqa: SIM118
            number, side, name = key.split(".")
            call = calls.setdefault(int(number), {"input": {}, "output": {}})
            call[side][name] = file.get_tensor(key)
    for number in range(len(calls)):
        actual, expected = run(calls[number]["input"]), calls[number]["output"]
        assert actual.keys() == expected.keys()
        for name, tensor in expected.items():
            assert_close(actual[name], tensor, terms=terms)
