"""A small graph for each kind of kernel. The snapshots of the Low IR and of shaders share them."""

import functools

import torch
import torch.nn.functional as F

from support.without_gpu import compile_without_gpu

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def _pointwise_chain(x, y):
    return torch.sigmoid(x * y + 1).neg().exp() / 2


def _layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def _linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


def _rms_norm_linear(x, gain, weight):
    return F.linear(F.rms_norm(x, x.shape[-1:], gain), weight)


def _convolution(x, weight, bias):
    return F.conv2d(x, weight, bias, padding=1).relu()


def _depthwise_convolution(x, weight):
    return F.conv2d(x, weight, padding=1, groups=x.shape[1])


def _causal_attention(query, key, value):
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


def _attention(query, key, value):
    return F.scaled_dot_product_attention(query, key, value)


def _zeros(*shapes, **options):
    return [torch.zeros(shape, **options) for shape in shapes]


def _decoding_arguments():
    query, key, value = _zeros((1, 8, 1, 64), (1, 8, 512, 64), (1, 8, 512, 64))
    for cache in key, value:
        torch._dynamo.mark_dynamic(cache, 2)
    return query, key, value


def graphs():
    """By name: a function and its arguments. Those that require gradients stand for backward."""
    linear, heads = [(256, 512), (384, 512), (384,)], [(2, 4, 256, 64)] * 3
    ids = torch.zeros(1024, dtype=torch.int64)
    return {
        "pointwise_chain": (_pointwise_chain, _zeros((256, 1024), (1024,))),
        "softmax": (lambda x: x.softmax(-1), _zeros((256, 1024))),
        "layer_norm": (_layer_norm, _zeros((256, 768), (768,), (768,))),
        **{
            f"linear_gelu_{name}": (_linear_gelu, _zeros(*linear, dtype=dtype))
            for name, dtype in DTYPES.items()
        },
        "rms_norm_gemv": (_rms_norm_linear, _zeros((1, 896), (896,), (1152, 896))),
        "linear_4_rows": (lambda x, weight: F.linear(x, weight), _zeros((4, 896), (1152, 896))),
        "convolution": (_convolution, _zeros((2, 32, 28, 28), (64, 32, 3, 3), (64,))),
        "depthwise_convolution": (_depthwise_convolution, _zeros((2, 32, 28, 28), (32, 1, 3, 3))),
        "causal_attention_f32": (_causal_attention, _zeros(*heads)),
        "causal_attention_f16": (_causal_attention, _zeros(*heads, dtype=torch.float16)),
        "causal_attention_backward": (_causal_attention, _zeros(*heads, requires_grad=True)),
        "decoding_attention": (_attention, _decoding_arguments()),
        "scan": (lambda x: x.cumsum(-1), _zeros((64, 4096))),
        "sort": (lambda x: x.sort(-1), _zeros((64, 1000))),
        "scatter": (
            lambda base, values, ids: base.index_add(0, ids, values),
            [*_zeros((512, 64), (1024, 64)), ids],
        ),
    }


NAMES = list(graphs())


@functools.cache
def program(name):
    """The serialized Low IR at WebGPU's baseline limits, and the values of its symbols."""
    fn, args = graphs()[name]
    backward = any(each.requires_grad for each in args)
    compiled = compile_without_gpu(fn, *args, backward=backward, dynamic=None)
    return compiled.low_ir, compiled.symbols


def programs():
    return {name: program(name) for name in NAMES}
