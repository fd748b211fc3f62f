"""Frozen model files and programs give the answers of the build that wrote them."""

import json

import torch
from frozen import FOLDER, assert_old_answers, each_frozen

import torch_webgpu
from support.helpers import counted
from torch_webgpu import _native

DTYPES = {"f16": torch.float16, "f32": torch.float32}


@each_frozen(".safetensors")
def test_a_model_file(path):
    model = torch_webgpu.load(path)
    assert_old_answers(path, lambda inputs: model(**inputs))


@each_frozen(".json")
def test_a_program(path):
    low_ir = path.read_bytes()
    arguments = [each for each in json.loads(low_ir)["buffers"] if each["role"] != "temporary"]

    def run(inputs):
        outputs = {
            str(number): torch.empty(each["len"], dtype=DTYPES[each["dtype"]])
            for number, each in enumerate(arguments)
            if each["role"] == "output"
        }
        tensors = [(inputs | outputs)[str(number)] for number in range(len(arguments))]
        _native.Program(low_ir).run([], [], [(t.data_ptr(), t.nbytes) for t in tensors])
        return outputs

    assert_old_answers(path, run)


def test_an_old_file_keeps_its_horizontal_fusion_and_weight_preprocessing():
    path = FOLDER / "v1/decoder.safetensors"
    assert b'"beside"' in path.read_bytes()
    model, dispatches = torch_webgpu.load(path), []
    for _ in range(2):
        with counted() as rise:
            model(torch.ones(6, 16))
        dispatches.append(rise["dispatches"])
    assert dispatches[1] == dispatches[0] - 1
