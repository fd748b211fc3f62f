"""Weights go to the GPU once, and are never stale."""

import ctypes
import gc

import pytest
import torch
from torch import nn

import torch_webgpu
from support.helpers import BOOKKEEPING_BYTES, check_call, compile_whole, counted, sample

pytestmark = pytest.mark.slice

WIDTH = 128
WEIGHT_BYTES = WIDTH * WIDTH * 4


def new_model():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))


def uploaded_weight_bytes(compiled, model):
    """Checks one call against eager, and returns what it uploaded besides its input."""
    x = sample(2, WIDTH)
    # The module is not handed to `check_call`, whose copy of it could pass for a write.
    rise = check_call(compiled, lambda x: model(x), x, terms=2 * WIDTH)
    return rise["bytes_uploaded"] - x.nbytes


def warmed_up(model):
    compiled = compile_whole(model)
    uploaded_weight_bytes(compiled, model)
    return compiled


def test_weights_go_up_once():
    model = new_model()
    compiled = compile_whole(model)
    assert 2 * WEIGHT_BYTES <= uploaded_weight_bytes(compiled, model) < 3 * WEIGHT_BYTES
    for _ in range(3):
        assert uploaded_weight_bytes(compiled, model) <= BOOKKEEPING_BYTES


def test_weights_go_up_once_without_no_grad():
    compiled, x = compile_whole(new_model()), sample(2, WIDTH)
    compiled(x)
    with counted() as rise:
        compiled(x)
    assert rise["bytes_uploaded"] <= x.nbytes + BOOKKEEPING_BYTES


def test_a_second_graph_shares_the_weights_of_the_first():
    model = new_model()
    warmed_up(model)
    other = compile_whole(lambda x: model(x * 1.0))
    assert uploaded_weight_bytes(other, model) <= BOOKKEEPING_BYTES


def optimizer_step(optimizer, **options):
    def step(model):
        model(sample(4, WIDTH)).square().sum().backward()
        optimizer(model.parameters(), lr=0.01, **options).step()

    return step


def assign_data(model):
    model[0].weight.data = sample(WIDTH, WIDTH)


def transpose_data(model):
    model[0].weight.data = model[0].weight.data.t()


def replace_parameter(model):
    model[0].weight = nn.Parameter(sample(WIDTH, WIDTH))


EDITS = {
    "load_state_dict": lambda model: model.load_state_dict(new_model().state_dict()),
    "load_state_dict, assigning": lambda m: m.load_state_dict(
        new_model().state_dict(), assign=True
    ),
    "SGD": optimizer_step(torch.optim.SGD),
    "Adam, foreach": optimizer_step(torch.optim.Adam, foreach=True),
    "AdamW, fused": optimizer_step(torch.optim.AdamW, fused=True),
    "nn.init": lambda model: nn.init.normal_(model[0].weight),
    "in place through .data": lambda model: model[0].weight.data.mul_(2),
    "one element through .data": lambda model: model[2].bias.data[77].add_(1),
    "through a new numpy view": lambda model: model[2].bias.detach().numpy().fill(3),
    "assigning .data": assign_data,
    "transposing .data": transpose_data,
    "a new parameter": replace_parameter,
    "through float16 and back": lambda model: model.half().float(),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_noticed(edit):
    model = new_model()
    compiled = warmed_up(model)
    for _ in range(2):
        edit(model)
        uploaded_weight_bytes(compiled, model)
        assert uploaded_weight_bytes(compiled, model) <= BOOKKEEPING_BYTES


def test_a_weight_of_another_dtype_is_never_misread():
    model = nn.Embedding(5, 3)
    compiled, ids = compile_whole(nn.Sequential(model)), torch.arange(5)
    compiled(ids)
    model.weight.data = torch.arange(15.0).view(5, 3).half()
    try:
        assert torch.equal(compiled(ids), model.weight)
    except RuntimeError as error:  # Dynamo did not notice.
        assert "Fix:" in str(error)


def test_only_the_edited_weight_goes_up_again():
    model = new_model()
    compiled = warmed_up(model)
    model[0].weight.data.add_(1)
    assert WEIGHT_BYTES <= uploaded_weight_bytes(compiled, model) < 2 * WEIGHT_BYTES


def test_every_graph_notices_an_edit():
    model = new_model()
    graphs = [compile_whole(model), compile_whole(lambda x: model(x * 1.0))]
    for _ in range(2):
        assert sum(uploaded_weight_bytes(graph, model) for graph in graphs) >= WEIGHT_BYTES
        model[0].weight.data.neg_()


def test_an_edit_through_an_earlier_tensor_view_is_noticed():
    model = new_model()
    state = model.state_dict()
    compiled = warmed_up(model)
    state["0.weight"][5:].zero_()
    assert uploaded_weight_bytes(compiled, model) > BOOKKEEPING_BYTES


def test_batch_norm_statistics_updated_in_eager_are_noticed():
    model = nn.BatchNorm1d(WIDTH).eval()
    compiled = warmed_up(model)
    model.train()(sample(8, WIDTH) + 5)
    assert uploaded_weight_bytes(compiled, model.eval()) > 0


def test_invalidate_covers_a_write_through_an_earlier_pointer():
    model = new_model()
    pointer = model[0].weight.data_ptr()
    compiled = warmed_up(model)
    ctypes.memset(pointer, 0, WEIGHT_BYTES)
    torch_webgpu.invalidate()
    assert not model[0].weight.any()
    assert uploaded_weight_bytes(compiled, model) >= WEIGHT_BYTES


def test_two_instances_share_a_graph_but_not_their_weights():
    models = [new_model(), new_model()]
    graphs = [warmed_up(model) for model in models]
    for compiled, model in [*zip(graphs, models, strict=True)] * 2:
        assert uploaded_weight_bytes(compiled, model) <= BOOKKEEPING_BYTES


def test_a_new_model_at_the_address_of_a_dropped_one():
    for _ in range(4):
        model = new_model()
        assert uploaded_weight_bytes(compile_whole(model), model) >= 2 * WEIGHT_BYTES
        del model
        gc.collect()


def test_tied_weights_go_up_once_and_stay_tied():
    model = new_model()
    model[2].weight = model[0].weight
    compiled = compile_whole(model)
    assert uploaded_weight_bytes(compiled, model) < 2 * WEIGHT_BYTES
    model[2].weight.data.neg_()
    assert uploaded_weight_bytes(compiled, model) < 2 * WEIGHT_BYTES
    assert model[2].weight is model[0].weight


def test_weights_that_are_views_of_one_storage():
    model, flat = new_model(), sample(2 * WIDTH * WIDTH + 3) / 8
    for layer, weight in zip(model[::2], flat[3:].view(2, WIDTH, WIDTH), strict=True):
        layer.weight = nn.Parameter(weight)
    compiled = warmed_up(model)
    flat.neg_()
    assert uploaded_weight_bytes(compiled, model) >= 2 * WEIGHT_BYTES
    assert uploaded_weight_bytes(compiled, model) <= BOOKKEEPING_BYTES


def test_a_model_made_in_inference_mode():
    with torch.inference_mode():
        model = new_model()
        compiled = warmed_up(model)
        assert uploaded_weight_bytes(compiled, model) <= BOOKKEEPING_BYTES
        model[0].weight.mul_(2)
        assert uploaded_weight_bytes(compiled, model) >= WEIGHT_BYTES


def test_dropping_a_model_frees_its_weights():
    def allocated():
        gc.collect()
        return torch_webgpu.stats()["bytes_allocated"]

    before = allocated()
    model = nn.Linear(WIDTH, 1024 * WIDTH, bias=False)
    weight_bytes = model.weight.nbytes
    compiled = warmed_up(model)
    with_model = allocated()
    assert with_model > before
    del model, compiled
    assert with_model - allocated() >= weight_bytes


def test_a_weight_that_was_cut_short_is_not_read_whole():
    class Model(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight.t()

    model, x = Model(4, 6).requires_grad_(False), torch.ones(2, 4)
    compiled = compile_whole(model)
    for _ in range(2):
        compiled(x)
    model.weight.data = model.weight.data[:3]
    # Whether Dynamo notices depends on its release.
    try:
        torch.testing.assert_close(compiled(x), model(x))
    except RuntimeError as error:
        assert "Fix: call torch.compiler.reset()" in str(error)
