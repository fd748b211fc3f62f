"""Linear layers with torchao's weight-only quantization, and their dequantized references."""

import copy

import torch
from torchao.quantization import (
    Float8WeightOnlyConfig,
    Int8WeightOnlyConfig,
    IntxWeightOnlyConfig,
    MappingType,
    PerGroup,
    quantize_,
)


def int8():
    return Int8WeightOnlyConfig()


def int4(group=32, **options):
    return IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerGroup(group), **options)


CONFIGS = {
    "int8": int8,
    "int8-groups": lambda: Int8WeightOnlyConfig(granularity=PerGroup(32)),
    "float8": Float8WeightOnlyConfig,
    "int4": int4,
    "int4-asymmetric": lambda: int4(mapping_type=MappingType.ASYMMETRIC),
}


def quantized(model, config, **options):
    quantize_(model, config, **options)
    return model


def linear(inputs, outputs, config, dtype=torch.float32):
    return quantized(torch.nn.Sequential(torch.nn.Linear(inputs, outputs, dtype=dtype)), config)


def dequantized(model):
    """The model in float64, with plain weights."""
    plain = copy.deepcopy(model)
    for module in plain.modules():
        if hasattr(getattr(module, "weight", None), "qdata"):
            module.weight = torch.nn.Parameter(module.weight.dequantize(), requires_grad=False)
    return plain.double()
