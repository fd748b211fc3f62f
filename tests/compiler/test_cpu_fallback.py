"""The way out: only the ops that the compiler lacks run on the CPU, and only when asked."""

import pytest
import torch
from torch import nn

from support.helpers import BOOKKEEPING_BYTES, assert_close, compile_whole, counted, sample, whole

FALLBACK = {"cpu_fallback": True}
WARNING = "runs these ops on the CPU"


@torch.library.custom_op("torch_webgpu_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    # Laid out otherwise than its fake says.
    return (x * 3).t().contiguous().t()


triple.register_fake(lambda x: x.new_empty(x.shape))
triple.register_autograd(lambda context, gradient: triple(gradient))


@torch.library.custom_op("torch_webgpu_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


@torch.library.custom_op("torch_webgpu_tests::positives", mutates_args=())
def positives(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


positives.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


@torch.library.custom_op("torch_webgpu_tests::liar", mutates_args=())
def liar(x: torch.Tensor) -> torch.Tensor:
    return x.half()


liar.register_fake(torch.empty_like)


def mixed(x):
    y = triple(x + 1)
    return (y.cfloat() / 64).logcumsumexp(0).real.tanh() + y


def run(fn, *args, **settings):
    """The compiled call's result, the warnings of its compile, and the rise of `stats()`."""
    with pytest.warns(UserWarning) as caught, counted() as rise:
        result = compile_whole(fn, **{"options": FALLBACK, **settings})(*args)
    return result, [str(w.message) for w in caught if WARNING in str(w.message)], rise


def test_without_it_the_error_lists_every_op_and_names_the_way_out():
    with pytest.raises(Exception, match=r"(?s)triple.*logcumsumexp.*Fix:.*cpu_fallback"):
        compile_whole(mixed)(whole(4, 4))


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_only_the_missing_ops_fall_back_with_one_warning(dynamic):
    x = whole(4, 4)
    result, (warning,), rise = run(mixed, x, dynamic=dynamic)
    assert_close(result, mixed(x).contiguous(), terms=8)
    assert "triple" in warning and "logcumsumexp" in warning and "tanh" not in warning
    assert (rise["cpu_fallbacks"], rise["dispatches"]) == (2, 3)
    with counted() as rise:
        compile_whole(mixed, options=FALLBACK, dynamic=dynamic)(x)
    assert rise["cpu_fallbacks"] == 2


def test_a_graph_that_needs_none_gives_no_warning():
    with counted() as rise:
        compile_whole(lambda x: x * 2, options=FALLBACK)(whole(3))
    assert (rise["cpu_fallbacks"], rise["dispatches"]) == (0, 1)


def test_the_variable_does_the_same_and_the_option_wins(monkeypatch):
    monkeypatch.setenv("TORCH_WEBGPU_CPU_FALLBACK", "1")
    assert run(mixed, whole(4, 4), options=None)[2]["cpu_fallbacks"] == 2
    with pytest.raises(Exception, match="Unsupported FX op"):
        compile_whole(mixed, options={"cpu_fallback": False})(whole(4, 4))


def test_bad_settings_are_named(monkeypatch):
    for options in ({"cpu_fallback": "no"}, {"fallback": True}):
        with pytest.raises(Exception, match=r"fallback.*Fix:"):
            compile_whole(torch.neg, options=options)(whole(3))
    monkeypatch.setenv("TORCH_WEBGPU_CPU_FALLBACK", "maybe")
    with pytest.raises(Exception, match=r"TORCH_WEBGPU_CPU_FALLBACK.*maybe.*Fix:"):
        compile_whole(torch.neg)(whole(3))


def updates_an_intermediate(x):
    y = x * 2
    bump(y[1])
    return y + 1


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: torch.view_as_complex(x.view(4, 2, 2)).conj().logcumsumexp(0).real + 1,
        lambda x: sum(part.real * 2 for part in torch.linalg.ldl_factor_ex(x + 9j * torch.eye(4))),
        lambda x: triple(x * 2)[1:, ::2] + triple(x).flatten()[3],
        lambda x: triple(x)[1],
        lambda x: positives(x + 1).cumsum(0),
        updates_an_intermediate,
    ],
    ids=["complex", "several results", "views", "a returned view", "sized", "mutation"],
)
def test_kinds_of_op(fn):
    x = whole(4, 4)
    result, _, rise = run(fn, x)
    assert_close(result.contiguous(), fn(x).contiguous(), terms=8)
    assert rise["cpu_fallbacks"] > 0


def test_a_complex_input_and_output():
    def fn(z, x):
        return (z * x.exp()).logcumsumexp(0), z.logcumsumexp(0).abs() + x

    z, x = torch.randn(5, dtype=torch.complex64), sample(5)
    result, _, rise = run(fn, z, x)
    torch.testing.assert_close(result, fn(z, x))
    assert rise["dispatches"] == 2


def test_a_wrong_fake_is_reported():
    with pytest.raises(RuntimeError, match=r"(?s)liar.*Fix:"):
        run(lambda x: liar(x) + 1, whole(3))


def test_weights_and_other_tensors_stay_on_the_gpu_around_it():
    linear = nn.Linear(128, 128)

    def fn(x):
        y = linear(x)
        return (linear(y) + triple(y[:1, :1])).sum()

    x = sample(64, 128)
    with torch.no_grad():
        run(fn, x)
        with counted() as rise:
            result = compile_whole(fn, options=FALLBACK)(x)
        assert_close(result, fn(x), absolute=1e-2)
    assert rise["bytes_uploaded"] <= x.nbytes + BOOKKEEPING_BYTES
    assert rise["bytes_downloaded"] <= BOOKKEEPING_BYTES


@pytest.mark.filterwarnings(f"ignore:.*{WARNING}")
def test_gradients():
    def fn(x):
        return (triple(x.sin() @ x).tanh() * x).sum()

    x = (sample(4, 4) / 4).requires_grad_()
    compiled = compile_whole(fn, options=FALLBACK)
    actual, expected = (torch.autograd.grad(f(x), x)[0].contiguous() for f in (compiled, fn))
    assert_close(actual, expected, terms=64)
