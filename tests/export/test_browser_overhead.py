"""The player spares the browser dispatches, buffers and late encoding, and the results stay."""

import pytest
import torch
import torch.nn.functional as F
from damage import with_document
from small_models import of_function
from torch.export import Dim

from support.chromium import assert_failure
from support.helpers import whole

_WATCHED_RUN = """async (x) => {
  const [pass, device, queue] = [GPUComputePassEncoder, GPUDevice, GPUQueue].map((each) => each.prototype);
  const [launch, bind, submit] = [pass.dispatchWorkgroups, device.createBindGroup, queue.submit];
  const [events, buffers] = [[], []];
  pass.dispatchWorkgroups = function (...all) { events.push("encode"); launch.apply(this, all); };
  queue.submit = function (all) { events.push("submit"); submit.call(this, all); };
  device.createBindGroup = function (group) {
    buffers.push(new Set(group.entries.map(({resource}) => resource.buffer)).size);
    return bind.call(this, group);
  };
  const outputs = await model.run({x: {data: new Float32Array(x.flat()), shape: [x.length, 8]}});
  [pass.dispatchWorkgroups, device.createBindGroup, queue.submit] = [launch, bind, submit];
  return {events, buffers, outputs: Object.values(outputs).map(({data}) => [...data])};
}"""  # noqa: E501
_LOAD_WITH_BINDINGS = """async ([url, maxStorageBuffersPerShaderStage]) => {
  const adapter = await navigator.gpu.requestAdapter();
  const device = await adapter.requestDevice({requiredLimits: {maxStorageBuffersPerShaderStage}});
  window.model = await player.load(url, {device});
}"""


def _three_layers(x, *weights):
    return [F.linear(x, *weights[at : at + 2]) for at in (0, 2, 4)]


@pytest.fixture(scope="module")
def case(site):
    """Fused, its layers take ten bindings."""
    weights = {f"w{at}": whole(3) if at % 2 else whole(3, 8) for at in range(6)}
    case = of_function(_three_layers, [whole(4, 8)], {0: Dim("n", min=2, max=30)}, **weights)
    case.export(site / "layers")
    return case


def watched_run(chromium, case, rows):
    x = whole(rows, 8)
    seen = chromium.evaluate(_WATCHED_RUN, x.tolist())
    assert seen["outputs"] == torch.stack(case.model(x)).flatten(1).tolist()
    return seen


@pytest.mark.parametrize(("bindings", "dispatches"), [(8, 2), (9, 2), (10, 1)])
def test_kernels_are_fused_as_far_as_the_device_can_bind(chromium, case, bindings, dispatches):
    chromium.evaluate(_LOAD_WITH_BINDINGS, ["/layers", bindings])
    assert len(watched_run(chromium, case, 5)["buffers"]) == dispatches


@pytest.mark.slice
def test_weights_share_a_buffer(chromium, case):
    chromium.load("layers")
    # The others are the parameters, the input and three outputs.
    assert watched_run(chromium, case, 5)["buffers"] == [6]


@pytest.mark.slice
def test_a_run_like_the_last_was_encoded_during_that(chromium, case):
    chromium.load("layers")
    starts = [watched_run(chromium, case, rows)["events"][0] for rows in (5, 5, 7, 7, 5)]
    assert starts == ["encode", "submit", "encode", "submit", "encode"]


@pytest.mark.parametrize("fused", [lambda own: own, lambda _: -1, lambda _: "length"])
def test_a_fused_form_must_be_an_earlier_variant(chromium, site, case, fused):
    def damage(plan):
        for number, variant in enumerate(plan["variants"]):
            variant["fused"] = fused(number)

    (site / "misfused").write_bytes(with_document("plan", damage)((site / "layers").read_bytes()))
    failure = chromium.evaluate("failure(player.load('/misfused'))")
    assert_failure(failure, "corrupted", "malformed")
