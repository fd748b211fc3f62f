"""A file whose entry points disagree about what they share is refused before anything runs."""

import pytest
from damage import with_document

import torch_webgpu
from support.manual import ROOT

pytestmark = pytest.mark.no_gpu

LEDGER = (ROOT / "tests/compat/v3/ledger.safetensors").read_bytes()


def restated(old, **fields):
    """Changes the stored item of the entry point `value` that has this tensor."""

    def change(manifest):
        next(each for each in manifest["stored"] if each["tensor"] == old).update(fields)

    return with_document("manifest.value", change)


DAMAGES = {
    "no names": (with_document("entry_points", list.clear), "list of entry points"),
    "a name twice": (with_document("entry_points", lambda n: n.append(n[0])), "list of entry"),
    "an unknown name": (with_document("entry_points", lambda n: n.append("x")), "lacks tensor"),
    "a state of two sizes": (restated(None, state="stock"), "does not fit"),
    "a state of two contents": (restated("stock", tensor=None), "does not fit"),
    "a tensor in two states": (restated("stock", state="other"), "does not fit"),
    "a weight as a state": (restated("prices", state="stock"), "misdescribes"),
    "a stored input": (restated("stock", state=None), "misdescribes"),
}


@pytest.mark.parametrize("name", DAMAGES)
def test_it_is_called_corrupted(name, path):
    damage, cause = DAMAGES[name]
    path.write_bytes(damage(LEDGER))
    with pytest.raises(ValueError, match=f"corrupted: .*{cause}.*Fix:"):
        torch_webgpu.load(path)
