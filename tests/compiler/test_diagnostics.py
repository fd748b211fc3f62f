"""Error messages and debug printing."""

import re
from pathlib import Path

import pytest
import torch

from support.helpers import check, compile_whole, counted, run_python, whole
from torch_webgpu.compiler import lowering

COMPILE_AND_RUN = """
    import torch
    torch.compile(lambda x: torch.sin(x).sum(1), backend="webgpu")(torch.ones(13, 17))
"""


@torch.library.custom_op("torch_webgpu_tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


mystery.register_fake(torch.empty_like)


def uses_mystery(x):
    doubled = x * 2
    return mystery(doubled) + 1


@pytest.mark.parametrize("fullgraph", [True, False])
def test_an_unsupported_op_is_named_with_its_source_line_and_a_fix(fullgraph):
    compiled = torch.compile(uses_mystery, backend="webgpu", fullgraph=fullgraph)
    with (
        counted() as rise,
        pytest.raises(Exception, match=r"Unsupported FX op: \S*mystery") as info,
    ):
        compiled(whole(3))
    message = str(info.value)
    assert "return mystery(doubled) + 1" in message
    assert Path(__file__).name in message
    assert str(uses_mystery.__code__.co_firstlineno + 2) in message
    assert "Fix:" in message
    assert rise["cpu_fallbacks"] == 0


def test_the_backend_works_after_an_error():
    with pytest.raises(Exception, match="Unsupported FX op"):
        compile_whole(uses_mystery)(whole(3))
    check(lambda x: x * 2, whole(3))


def test_an_op_with_no_complex_form_is_refused_with_a_fix():
    with pytest.raises(Exception, match=r"(?s)complex.*Fix:"):
        compile_whole(lambda x: x.logcumsumexp(0))(torch.ones(3, dtype=torch.complex64))


@pytest.mark.parametrize(
    ("variable", "hint"), [("TORCH_WEBGPU_ADAPTER", "Fix:"), ("TORCH_WEBGPU_LIMITS", "baseline")]
)
def test_a_bad_setting_is_named(variable, hint):
    result = run_python("-c", COMPILE_AND_RUN, **{variable: "nonsense"})
    assert result.returncode == 1
    assert all(part in result.stderr for part in (variable, "nonsense", hint)), result.stderr
    assert "panicked" not in result.stderr


def names_each_op_with_its_shapes(text):
    return bool(re.search(r"sin.*13\D{1,3}17|13\D{1,3}17.*sin", text)) and "sum" in text


def test_debug_lowering_prints_each_op_with_its_shapes(monkeypatch, capfd):
    monkeypatch.setattr(lowering, "DEBUG_LOWERING", True)
    check(lambda x: torch.sin(x).sum(1), torch.ones(13, 17), terms=17)
    assert names_each_op_with_its_shapes("".join(capfd.readouterr()))


def test_the_debug_variable_does_the_same():
    result = run_python("-c", COMPILE_AND_RUN, TORCH_WEBGPU_DEBUG="1")
    assert result.returncode == 0, result.stderr
    assert names_each_op_with_its_shapes(result.stdout + result.stderr)


def test_nothing_is_printed_by_default(capsys):
    check(lambda x: x * 2, whole(3))
    assert capsys.readouterr().out == ""
