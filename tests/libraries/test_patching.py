"""When a patch is applied, when it stands aside, and when it warns."""

import importlib
import importlib.machinery
import re
import sys
import textwrap

import pytest

from support.helpers import succeeds
from support.manual import text_of
from torch_webgpu._integrations import patching
from torch_webgpu._integrations.importing import when_imported

LIBRARY = """
    import functools

    def pick():
        return "cuda" if False else "cpu"

    def takes(device):
        return device in ["cpu", "cuda", "mps"]

    class Model:
        @functools.cached_property
        def cached(self):
            return "cpu"

        @property
        def plain(self):
            return "cpu"

        @staticmethod
        def static():
            return "cpu"
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Writes a module, and returns its name. Patches that the test declares stay its own."""
    monkeypatch.setattr(patching, "PATCHES", [])
    monkeypatch.syspath_prepend(tmp_path)

    def write(source=LIBRARY, suffix=""):
        (tmp_path / f"_{tmp_path.name}{suffix}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return f"_{tmp_path.name}{suffix}"

    return write


def install():
    for patch in patching.PATCHES:
        when_imported(patch.module, patch.apply)


def exclaim(original, *args):
    return original(*args) + "!"


@pytest.mark.slice
@pytest.mark.parametrize("imported_first", [False, True])
def test_a_patch_reaches_every_name_of_a_function(library, imported_first):
    name = library()
    user = library(f"from {name} import pick as choose, pick, takes", "_user")
    if imported_first:
        importlib.import_module(user)
    patching.around(name, "pick", expects="cpu")(exclaim)
    patching.add_to_list(name, "takes", beside="cpu cuda")
    install()
    assert (name in sys.modules) == imported_first
    assert importlib.import_module(user).choose() == "cpu!"
    for module in map(importlib.import_module, (user, name)):
        assert module.pick() == "cpu!"
        assert [module.takes(each) for each in ("webgpu", "mps", "tpu")] == [True, True, False]
        assert type(module.__spec__.loader) is importlib.machinery.SourceFileLoader


def test_each_kind_of_method_stays_that_kind(library):
    name = library()
    for method in ("cached", "plain", "static"):
        patching.around(name, f"Model.{method}", expects="cpu")(exclaim)
    install()
    model = importlib.import_module(name).Model()
    assert (model.cached, model.plain, model.static()) == 3 * ("cpu!",)
    assert list(vars(model)) == ["cached"]


@pytest.mark.parametrize("word", ["is_webgpu_available", "current_accelerator"])
def test_a_patch_stands_aside_for_a_library_that_knows_the_device(library, word):
    name = library(f"def pick(ask=False):\n    return {word}() if ask else 'other'")
    patching.around(name, "pick", expects="cpu", unless="current_accelerator")(exclaim)
    install()
    assert importlib.import_module(name).pick() == "other"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def choose(): return 'cpu'", "pick is gone"),
        ("pick = len", "not a Python function"),
        ("def pick(): return 'cpu'", "does not use cuda"),
        ("def pick(x): return x == 'cpu' or x == 'cuda'", "0 lists of devices"),
    ],
)
def test_other_code_is_left_alone_with_a_warning(library, source, reason):
    name = library(source)
    module = importlib.import_module(name)
    before = dict(vars(module)), getattr(getattr(module, "pick", None), "__code__", None)
    patching.add_to_list(name, "pick", beside="cpu cuda")
    with pytest.warns(UserWarning, match=f"{reason}.*Fix:"):
        install()
    assert before == (vars(module), getattr(getattr(module, "pick", None), "__code__", None))


def test_a_function_with_another_parameter_is_left_alone(library):
    module = importlib.import_module(library("def pick(*, fast): return 'cpu'"))
    patching.around(module.__name__, "pick", expects="cpu")(exclaim)
    with pytest.warns(UserWarning, match="other parameters"):
        install()
    assert module.pick(fast=True) == "cpu"


def test_a_failed_import_fails_as_it_would_have(library):
    name = library("raise KeyError('its own')")
    patching.around(name, "pick", expects="")(exclaim)
    install()
    with pytest.raises(KeyError, match="its own"):
        importlib.import_module(name)
    assert name not in sys.modules


@pytest.mark.slice
def test_every_patch_fits_the_installed_libraries_and_none_is_imported_first():
    succeeds(
        """
        import importlib, importlib.util, sys, warnings
        import torch_webgpu

        warnings.filterwarnings("error", "torch-webgpu leaves")
        torch_webgpu.enable_device()
        from torch_webgpu._integrations.patching import PATCHES

        packages = {patch.module.partition(".")[0] for patch in PATCHES}
        assert packages & set(sys.modules) == {"torch"}
        for patch in PATCHES:
            if importlib.util.find_spec(patch.module.partition(".")[0]):
                importlib.import_module(patch.module)
        """
    )


@pytest.mark.slice
def test_the_docs_list_every_patch():
    listed = set(re.findall(r"`([\w.]+)`", text_of("docs/reference/library-patches.md")))
    assert {patch.target for patch in patching.PATCHES} <= listed
