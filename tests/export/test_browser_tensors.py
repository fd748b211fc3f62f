"""Outputs that stay on the GPU, and what the player does for the GPU at hand."""

import golden
import pytest
import torch
from damage import document
from outcomes import assert_matches
from small_models import of_function

from support.chromium import assert_failure
from support.helpers import whole


@pytest.fixture(scope="module")
def summing(site):
    """It takes the golden model's rows."""
    case = of_function(lambda x: x.sum(1), [whole(4, 3)])
    return case.export(site / "summing").name


def test_an_output_passes_to_another_model_without_a_download(with_golden, summing):
    script = """async (url) => {
      const other = await player.load(url);
      const {rows, count} = await model.run({ids: [3, 0, 1, 1]}, {onGpu: ["rows"]});
      await model.run({ids: [2]});
      model.dispose();
      const map = GPUBuffer.prototype.mapAsync;
      let maps = 0;
      GPUBuffer.prototype.mapAsync = function (...all) { maps++; return map.apply(this, all); };
      const running = other.run({x: rows}, {onGpu: true});
      const reading = rows.read();
      rows.dispose();
      const {output} = await running.finally(() => { GPUBuffer.prototype.mapAsync = map; });
      const read = [await reading, await output.read(), count].map(({data}) => Array.from(data, Number));
      return [maps, rows.shape, output.buffer.size, ...read];
    }"""  # noqa: E501
    rows, count = golden.expected()[0].values()
    expected = [rows.flatten().tolist(), rows.sum(1).tolist(), [count.item()]]
    assert with_golden.evaluate(script, f"/{summing}") == [1, [4, 3], 16, *expected]


def test_a_tensor_that_does_not_fit_is_refused(with_golden, summing):
    script = """async (url) => {
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const [other, apart] = [await player.load(url), await player.load(url, {device})];
      const kept = async (ids) => (await model.run({ids}, {onGpu: true})).rows;
      const [short, right, gone] = [await kept([1]), await kept([1, 1, 1, 1]), await kept([0, 0, 0, 0])];
      gone.dispose();
      return Promise.all([
        model.run({ids: short}), other.run({x: short}), apart.run({x: right}),
        other.run({x: gone}), gone.read(), model.run({ids: [1]}, {onGpu: ["row"]}),
        model.run({ids: [9]}, {onGpu: true}),
      ].map(failure));
    }"""  # noqa: E501
    expected = [
        ("input", "dtype float32"),
        ("input", r"shape \[1, 3\]"),
        ("input", "another GPUDevice"),
        *[("disposed", "tensor was disposed of")] * 2,
        ("input", "onGpu is"),
        ("index", "out of range"),
    ]
    for failure, each in zip(with_golden.evaluate(script, f"/{summing}"), expected, strict=True):
        assert_failure(failure, *each)


def test_a_lost_device_is_reported_and_the_next_load_opens_another(with_golden):
    script = """async () => {
      const running = failure(model.run({ids: [1]}));
      model.device.destroy();
      return [await failure(model.lost.then((error) => { throw error; })), await running];
    }"""
    for failure in with_golden.evaluate(script):
        assert_failure(failure, "gpu", "was lost")
    with_golden.load("golden")
    assert_matches(with_golden.run(golden.CALLS[0]), golden.expected()[0], "golden")


@pytest.mark.slow
def test_a_small_gpu_splits_work_less(chromium, site):
    x = (torch.arange(2**21) % 3).float().view(8, -1)
    path = of_function(lambda x: x.sum(1), [x]).export(site / "sizes")
    [only] = document(path.read_bytes(), "plan")["ranges"]
    assert only["small_schedules"] != only["schedules"]
    script = """async () => {
      const launch = GPUComputePassEncoder.prototype.dispatchWorkgroups;
      let groups = 0;
      GPUComputePassEncoder.prototype.dispatchWorkgroups = function (across, down) {
        groups += across * down;
        launch.call(this, across, down);
      };
      const {output} = await model.run({x: new Float32Array(2 ** 21).map((_, at) => at % 3)});
      GPUComputePassEncoder.prototype.dispatchWorkgroups = launch;
      return [model.gpuSize, groups, [...output.data]];
    }"""
    groups = {}
    for options in {}, {"gpuSize": "large"}:
        chromium.load(path.name, **options)
        size, groups[size], sums = chromium.evaluate(script)
        assert torch.equal(torch.tensor(sums), x.sum(1))
    assert groups["small"] < groups["large"]


def test_submits_are_sized_by_the_measured_speed(chromium):
    script = """async () => {
      const {Pacer} = await import("/web/pacing.js");
      const [budgets, now] = [[], performance.now];
      for (const perMs of [2 ** 25, 2 ** 32]) {
        let [clock, cost] = [0, 0];
        performance.now = () => clock;
        const pacer = new Pacer({size: "large", idle: async () => { clock += cost / perMs; }});
        for (let submit = 0; submit < 12; submit++) await pacer.pace(cost = pacer.budget).then(() => {});
        budgets.push(pacer.budget / perMs);
      }
      performance.now = now;
      return budgets;
    }"""  # noqa: E501
    assert chromium.evaluate(script) == [40, 40]
