"""A call means to a loaded file what it means to the model, or raises."""

import numpy as np
import pytest
import torch
from torch import nn

import torch_webgpu
from support.helpers import assert_close

A, B, C = torch.tensor([[1.0, 2.0], [3.0, 5.0], [7.0, 11.0]])


def module(forward):
    return type("Model", (nn.Module,), {"forward": forward})()


def verify(path, forward, example, accepted, refused):
    """Each call is a function of the model or the file."""
    model = module(forward)
    torch_webgpu.export(model, example, path)
    loaded = torch_webgpu.load(path)
    for call in accepted:
        assert_close(call(loaded), call(model))
    for call in refused:
        with pytest.raises((TypeError, ValueError), match="Fix: "):
            call(loaded)


def test_a_skipped_parameter_keeps_its_position(path):
    def forward(self, x, bias=None, scale=None, *, shift=0):
        return (x if bias is None else x + bias) * scale + shift

    accepted = [
        lambda m: m(A, None, B),
        lambda m: m(scale=C, x=B),
        lambda m: m(A, scale=B, bias=None, shift=0),
    ]
    refused = [
        lambda m: m(A, B),
        lambda m: m(A, B, C),
        lambda m: m(A, scale=B, shift=1),
        lambda m: m(A, None, B, 0),
        lambda m: m(A, x=A, scale=B),
    ]
    verify(path, forward, {"scale": B, "x": A}, accepted, refused)


def test_a_constant_may_be_left_out_only_if_it_is_the_default(path):
    def forward(self, x, power=1, dims=(0,), scale=0.5):
        return x.pow(power).sum(dims) * scale

    accepted = [lambda m: m(B, 2), lambda m: m(B, dims=(0,), power=2, scale=0.5)]
    refused = [lambda m: m(B), lambda m: m(B, 2.0), lambda m: m(B, 2, {0: 0})]
    verify(path, forward, (A, 2, (0,), np.float64(0.5)), accepted, refused)


def test_true_is_not_one(path):
    def forward(self, x, factor):
        return (x > 1) * factor

    verify(path, forward, (A, True), [lambda m: m(B, True)], [lambda m: m(B, 1)])


def test_the_model_can_count_its_extra_arguments(path):
    def forward(self, x, /, *rest, **options):
        return x * len(rest) + len(options)

    refused = [lambda m: m(B, C), lambda m: m(B, C, 4, 5), lambda m: m(B, C, 4, flag=None)]
    verify(path, forward, (A, B, 4), [lambda m: m(B, C, 4)], refused)


def test_the_order_of_a_dict_counts_only_if_the_model_sees_it(path):
    calls = [lambda m: m({"a": C, "b": A}), lambda m: m({"b": A, "a": C})]
    example = ({"a": A, "b": B},)
    verify(path, lambda self, x: x["a"] - x["b"], example, calls, [])
    verify(path, lambda self, x: torch.cat(list(x.values())), example, calls[:1], calls[1:])


def test_the_order_of_keywords_counts_only_if_the_model_sees_it(path):
    def forward(self, x, **rest):
        return torch.cat([x, *rest.values()])

    accepted = [lambda m: m(a=C, x=B, b=A), lambda m: m(B, a=C, b=A)]
    verify(path, forward, {"x": A, "a": B, "b": C}, accepted, [lambda m: m(B, b=A, a=C)])


def test_one_tensor_in_the_example_may_be_two_in_a_call(path):
    verify(path, lambda self, x, y: x - 2 * y, (A, A), [lambda m: m(B, C), lambda m: m(B, B)], [])


def test_two_inputs_may_not_share_a_name(path):
    with pytest.raises(ValueError, match=r"one name.*Fix: "):
        torch_webgpu.export(module(lambda self, x: x[1] - x["1"]), ({1: A, "1": B},), path)


def test_a_model_that_asks_whether_two_inputs_are_one(path):
    def forward(self, x, others):
        return x * 2 if x is others[0] else x - others[0]

    accepted = [lambda m: m(A, [B]), lambda m: m(A, [A.clone()])]
    verify(path, forward, (B, [C]), accepted, [lambda m: m(A, [A])])
    with pytest.raises(NotImplementedError, match="one tensor twice"):
        torch_webgpu.export(module(forward), (A, [A]), path)


def test_inputs_of_dynamic_sizes_may_turn_out_to_be_one(path):
    model = module(lambda self, x, y: x.sum() if x is y else x.sum() - y.sum())
    sizes = [{0: torch.export.Dim(name, max=8)} for name in "mn"]
    torch_webgpu.export(model, (A, torch.ones(3)), path, dynamic_shapes=sizes)
    with pytest.raises(ValueError, match="passed twice"):
        torch_webgpu.load(path)(A, A)


def test_attention_takes_a_shortcut_for_one_tensor_that_means_the_same(path):
    model, (x, y) = nn.MultiheadAttention(4, 2, batch_first=True).eval(), torch.randn(2, 1, 3, 4)
    torch_webgpu.export(model, (x, x, x), path)
    loaded = torch_webgpu.load(path)
    for call in (y, y, y), (x, y, y):
        torch.testing.assert_close(loaded(*call), model(*call))
