"""Who may import whom. A room is a folder or a file, and each may use only the rooms below it."""

import ast
import graphlib
import re

import pytest

from support.manual import ROOT

pytestmark = pytest.mark.no_gpu

PACKAGE, CRATE = ROOT / "python" / "torch_webgpu", ROOT / "rust" / "src"

_BASE = "_torch _artifact"
_ABOVE_THE_COMPILER = f"{_BASE} _compiler.api _compiler.ir _native _runtime"
#: All that each may import. Whoever wants more of the compiler than its IR goes through `api`.
PYTHON = {
    "_native": "",
    "_torch": "",
    "_artifact": "",
    "_packed": "_torch",
    "packed": "_packed",
    "_compiler": "",
    "_compiler.ir": _BASE,
    "_compiler.ops": f"{_BASE} _packed _compiler.ir",
    "_compiler.passes": f"{_BASE} _compiler.ir",
    "_compiler.frontend": f"{_BASE} _compiler.ir _compiler.ops",
    "_compiler.program_cache": "_compiler.ir _compiler.passes",
    "_compiler.api": (
        f"{_BASE} _compiler.frontend _compiler.ops _compiler.passes _compiler.program_cache "
        "_compiler.ir"
    ),
    "_runtime": f"{_BASE} _native",
    "compiler": _ABOVE_THE_COMPILER,
    "compiler.ops": "_torch _compiler.ops _compiler.ir",
    "_device": f"{_ABOVE_THE_COMPILER} compiler",
    "_export": f"{_ABOVE_THE_COMPILER} compiler",
    "_export.tasks": f"{_ABOVE_THE_COMPILER} _export _generation",
    "_export.api": "_export _export.tasks _packed",
    "_integrations": "_torch _packed _device",
    "_generation": f"{_ABOVE_THE_COMPILER} compiler",
    "_profiling": "_native _runtime",
    "_explanation": "_torch _profiling",
    "": "_explanation _export _export.api _generation _integrations _runtime compiler",
    "_commands": "_export _export.tasks _native _profiling _packed _runtime _torch packed",
    "__main__": "",
}
#: The rooms right below each. It may also use all that lie below those.
RUST = {
    "ir": "",
    "target": "ir",
    "problem": "target",
    "shader": "target",
    "access": "problem shader",
    "tile": "access",
    "kernels": "tile",
    "routines": "access",
    "plan": "kernels routines",
    "runtime": "plan",
    "export": "runtime",
    "python": "export",
}


def python_room(parts):
    """For the parts of a path within the package. A name that is no room's is the package's own."""
    return next(room for n in (2, 1, 0) if (room := ".".join(parts[:n])) in PYTHON)


def python_imports(source, package):
    """The path of each name that is imported from this project, also inside a function."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            start = ["torch_webgpu", *package][: len(package) + 2 - level] if level else []
            module = node.module.split(".") if getattr(node, "module", None) else []
            for alias in node.names:
                first, *rest = [*start, *module, *alias.name.split(".")]
                if first == "torch_webgpu":
                    yield rest


def rust_rooms_below(room):
    return {room}.union(*map(rust_rooms_below, RUST[room].split()))


def rust_imports(source, depth):
    """The first name of each path from the crate's root, in a module `depth` levels below it."""
    source = re.sub("//.*", "", source)
    for start in re.finditer(rf"\bcrate::|(?:super::){{{depth},}}", source):
        rest, open_braces, takes_name = source[start.end() :], 0, True
        for token in re.finditer(r"\w+|[{},]", rest):
            text = token[0]
            open_braces += (text == "{") - (text == "}")
            # Within an inline module, `super` may not have reached the root.
            if takes_name and text not in "{}," and (start[0] == "crate::" or text in RUST):
                yield text
            takes_name = open_braces == 1 and text in "{,"
            if not open_braces:
                break


def test_the_tables_have_no_cycle():
    for table in PYTHON, RUST:
        sorter = graphlib.TopologicalSorter({room: used.split() for room, used in table.items()})
        assert set(sorter.static_order()) == set(table)


def test_python_imports_follow_the_rooms():
    wrong = []
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        room = python_room(parts)
        if room in ("", "_compiler"):
            assert parts[-1] == "__init__" and len(parts) <= 1 + bool(room), f"{file} has no room"
        # The command line is a user of the public names.
        allowed = {room, *PYTHON[room].split(), *([""] if room == "_commands" else [])}
        for path in python_imports(file.read_text("utf-8"), parts[:-1]):
            if python_room(path) not in allowed:
                wrong.append(f"{file.relative_to(PACKAGE)} imports {'.'.join(path)}")
    assert not wrong


def test_rust_imports_follow_the_rooms():
    wrong = []
    for file in set(CRATE.rglob("*.rs")) - {CRATE / "lib.rs"}:
        parts = file.relative_to(CRATE).with_suffix("").parts
        assert parts[0] in RUST, f"{file} has no room"
        used = set(rust_imports(file.read_text("utf-8"), len(parts) - (parts[-1] == "mod")))
        wrong += [f"{file.relative_to(CRATE)} uses {n}" for n in used - rust_rooms_below(parts[0])]
    assert not wrong


def test_every_form_of_import_is_found():
    python = "import torch_webgpu.a\nfrom .. import b, c\ndef f():\n    from ...d.e import g"
    assert list(python_imports(python, ("x", "y"))) == [["a"], ["x", "b"], ["x", "c"], [*"deg"]]
    rust = "use crate::{a::{X, Y}, b};\n// crate::no\ncrate::c::f(super::own, super::super::ir::Z)"
    assert list(rust_imports(rust, depth=2)) == [*"abc", "ir"]
