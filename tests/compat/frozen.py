"""The frozen model files and programs of each format version, which `freeze.py` wrote."""

from pathlib import Path

import pytest
from safetensors import safe_open

from support.helpers import assert_close

FOLDER = Path(__file__).parent


def each_frozen(suffix, in_slice=()):
    """With names `in_slice`, `make test` runs only those."""
    paths = [path.with_suffix(suffix) for path in sorted(FOLDER.glob("v*/*.calls"))]
    found = {f"{path.parent.name}/{path.stem}": path for path in paths if path.exists()}
    assert set(in_slice) <= set(found)
    cases = [
        pytest.param(path, id=name, marks=pytest.mark.slice if name in in_slice else ())
        for name, path in found.items()
    ]
    return pytest.mark.parametrize("path", cases)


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
