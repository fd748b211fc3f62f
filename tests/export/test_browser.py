"""The player in headless Chromium gives eager's results, and names the cause of what is wrong."""

import random

import golden
import pytest
import torch
from damage import BAD_SHAPES, DAMAGES, document, flipped, with_document
from outcomes import assert_matches
from small_models import CASES, integers, of_function
from torch.export import Dim

from support.chromium import assert_failure, encode
from support.helpers import whole
from support.manual import code_blocks


@pytest.mark.parametrize(
    ("name", "baseline"),
    [
        *(
            pytest.param(name, False, marks=pytest.mark.slice if name == "paged" else ())
            for name in CASES
        ),
        ("transformer", True),
        pytest.param("families", True, marks=pytest.mark.slice),
    ],
)
def test_matches_eager(chromium, exported, name, baseline):
    case, path = exported(name)
    features = chromium.load(path.name, baseline=baseline)
    assert ("subgroups" in features) == (not baseline and name != "half")
    for call, expected in zip(case.calls, case.expected(), strict=True):
        assert_matches(chromium.run(call), expected, name)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("paged", range(1, 28)), ("families", random.Random(0).sample(range(33, 1501), 10))],
)
def test_one_plan_serves_every_size_of_its_range(chromium, exported, name, sizes):
    case, path = exported(name)
    chromium.load(path.name)
    for size in sizes:
        x = torch.randint(300, (size,)).to(case.example[0].dtype)
        assert_matches(chromium.run({"x": x}), case.model(x), name)


def test_a_float16_shader_is_tried_first_and_has_a_fallback(chromium, exported):
    case, path = exported("half")
    # The device claims the feature, which software WebGPU lacks.
    script = """async (url) => {
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const create = device.createShaderModule.bind(device);
      window.tried = [];
      device.createShaderModule = (d) => (tried.push(d.code.includes("enable f16;")), create(d));
      Object.defineProperty(device, "features", {value: new Set(["shader-f16"])});
      return (window.model = await player.load(url, {device})).features;
    }"""
    assert chromium.evaluate(script, f"/{path.name}") == ["shader-f16"]
    assert_matches(chromium.run(case.calls[1]), case.expected()[1], "half")
    tried = chromium.evaluate("tried")
    assert tried[0] and not tried[-1]


def test_the_paged_model_does_bind_several_pages(exported):
    plan = document(exported("paged")[1].read_bytes(), "plan")
    assert max(len(variant["dispatches"]) for variant in plan["variants"]) > 1


def test_the_golden_file_keeps_its_state_until_a_reset(with_golden):
    for _ in range(2):
        assert_matches(
            [with_golden.run(call) for call in golden.CALLS], golden.expected(), "golden"
        )
        with_golden.evaluate("model.reset()")


def test_runs_that_overlap_go_in_order_and_keep_their_inputs(with_golden):
    script = """async () => {
      const ids = new BigInt64Array([3n, 0n, 1n, 1n]);
      const runs = [model.run({ids}), model.run({ids: [2]})];
      ids.fill(99n);
      return (await Promise.all(runs)).map(({rows}) => [...rows.data]);
    }"""
    expected = [each["rows"].flatten().tolist() for each in golden.expected()]
    assert with_golden.evaluate(script) == expected


@pytest.mark.parametrize("count", [70_001, 1_200_001, 5_000_003])
def test_a_large_input_arrives_whole(chromium, site, count):
    x = torch.randint(2, (count,)).bool()
    of_function(torch.logical_not, [x]).export(site / "pieces")
    chromium.load("pieces")
    assert torch.equal(chromium.run({"x": x})["output"], ~x)


@pytest.mark.slow
def test_large_inputs_are_kept_too(chromium, site):
    of_function(lambda x: x.flip(0) + 1, [torch.zeros(20_000)]).export(site / "large-input")
    chromium.load("large-input")
    # More runs than there are kept buffers, from a part of an array, also of one that can grow.
    script = """async (options) => {
      const x = new Float32Array(new ArrayBuffer(80_012, options), 12);
      const runs = Array.from({length: 19}, (_, run) => {
        x.forEach((_, at) => { x[at] = at + run; });
        return model.run({x});
      });
      return (await Promise.all(runs)).map(({output: {data}}) => [data[0], data.at(-1)]);
    }"""
    for options in {}, {}, {"maxByteLength": 10**5}:
        assert chromium.evaluate(script, options) == [[20_000 + n, 1 + n] for n in range(19)]


def test_a_model_describes_itself(with_golden):
    assert with_golden.evaluate("[model.inputs, model.outputs, model.sizes]") == [
        [{"name": "ids", "dtype": "int64", "shape": ["n"]}],
        [{"name": "rows", "dtype": "float32"}, {"name": "count", "dtype": "int64"}],
        [{"name": "n", "min": 1, "max": 8}],
    ]


def test_weights_stream_to_the_gpu(chromium, site):
    table = whole(4000, 1024)
    path = of_function(lambda x, table: table[x], [torch.arange(2)], table=table).export(
        site / "big"
    )
    # The file arrives only as fast as the player asks for it, in pieces of an odd size.
    script = """async () => {
      const file = new Uint8Array(await (await fetch("/big")).arrayBuffer());
      const [write, progress] = [GPUQueue.prototype.writeBuffer, []];
      let [sent, written, mostHeld] = [0, 0, 0];
      GPUQueue.prototype.writeBuffer = function (...all) { written += all[4]; write.apply(this, all); };
      const body = new ReadableStream({pull(stream) {
        mostHeld = Math.max(mostHeld, sent - written);
        if (sent >= file.length) stream.close(); else stream.enqueue(file.subarray(sent, sent += 99_999));
      }});
      window.model = await player.load(new Response(body), {onProgress: (p) => progress.push(p)})
        .finally(() => { GPUQueue.prototype.writeBuffer = write; });
      return {mostHeld, progress};
    }"""  # noqa: E501
    seen, size = chromium.evaluate(script), path.stat().st_size
    assert seen["mostHeld"] < table.nbytes / 3
    loaded = [report["loaded"] for report in seen["progress"]]
    assert loaded == sorted(loaded) and len(loaded) > 100
    assert seen["progress"][-1] == {"loaded": size, "total": size}
    rows = torch.tensor([1023, 3999])
    assert_matches(chromium.run({"x": rows}), table[rows], "big")


def _enlarge_buffers(plan):
    plan["buffers"] = [len(plan["formulas"])] * len(plan["buffers"])
    plan["formulas"].append(2**40)


_PLAYER_DAMAGES = {
    "huge buffer": (with_document("plan", _enlarge_buffers), "corrupted", "claims 1099511627776"),
    "no shaders": (with_document("plan", lambda p: p["shaders"].clear()), "corrupted", "malformed"),
}


@pytest.mark.parametrize("name", DAMAGES | _PLAYER_DAMAGES)
@pytest.mark.slice
def test_a_bad_file_is_refused(chromium, exported, site, name):
    damage, code, cause = (DAMAGES | _PLAYER_DAMAGES)[name]
    (site / name).write_bytes(damage(exported("decoder")[1].read_bytes()))
    # A stream does not say how long it is, so that is found out on the way.
    script = """async (url) => {
      const create = GPUDevice.prototype.createBuffer;
      let buffers = 0;
      GPUDevice.prototype.createBuffer = function (d) { buffers++; return create.call(this, d); };
      const fetched = await failure(player.load(url));
      GPUDevice.prototype.createBuffer = create;
      return [fetched, buffers, await failure(player.load(new Response((await fetch(url)).body)))];
    }"""
    fetched, buffers, streamed = chromium.evaluate(script, f"/{name}")
    assert_failure(fetched, code, cause)
    assert buffers == 0 or name in ("bit in a weight", "bytes at the end")
    assert streamed["code"] == code or (name, streamed["code"]) == ("huge tensor", "corrupted")


def test_any_cut_or_flipped_bit_is_refused(chromium, site):
    file, rng = golden.PATH.read_bytes(), random.Random(0)
    header = 8 + int.from_bytes(file[:8], "little")
    places = [*rng.sample(range(header), 150), *rng.sample(range(len(file)), 30)]
    files = [*(flipped(file, at) for at in places), *(file[:at] for at in places[::4])]
    (site / "variants").write_bytes(b"".join(files))
    script = """async (sizes) => {
      const all = await (await fetch("/variants")).blob();
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const names = [];
      let at = 0;
      for (const size of sizes) {
        names.push((await failure(player.load(all.slice(at, at += size), {device}))).name);
      }
      return names;
    }"""
    assert chromium.evaluate(script, list(map(len, files))) == ["ModelError"] * len(files)


@pytest.mark.parametrize("name", BAD_SHAPES)
@pytest.mark.slice
def test_a_bad_shape_is_refused(chromium, exported, name):
    shapes, cause = BAD_SHAPES[name]
    chromium.load(exported("transformer")[1].name)
    inputs = {
        "ids": torch.zeros(shapes["ids"]).long(),
        "padding": torch.zeros(shapes["padding"]) > 0,
    }
    failure = chromium.evaluate("(inputs) => failure(model.run(decode(inputs)))", encode(inputs))
    assert_failure(failure, "input", cause)


def test_a_bad_run_is_refused_and_leaves_the_model_usable(with_golden):
    for inputs, code, cause in [
        ("{idz: [1]}", "input", 'no input named "idz"'),
        ("{}", "input", '"ids" is missing'),
        ("undefined", "input", "no names"),
        ("{ids: new Float32Array(2)}", "input", "dtype float32, and the model takes int64"),
        ("{ids: [0.5]}", "input", "cannot hold its element 0, 0.5"),
        ("{ids: [[1]]}", "input", "cannot hold its element 0"),
        ("{ids: {data: [1, 2], shape: [3]}}", "input", r"2 elements, and shape \[3\] has 3"),
        ("{ids: [4]}", "index", "out of range"),
    ]:
        assert_failure(with_golden.evaluate(f"failure(model.run({inputs}))"), code, cause)
    with_golden.evaluate("model.reset()")
    assert_matches(with_golden.run(golden.CALLS[0]), golden.expected()[0], "golden")
    failure = with_golden.evaluate("model.dispose(), failure(model.run({ids: [1]}))")
    assert_failure(failure, "disposed", "disposed")


def test_a_size_with_no_maximum_ends_where_memory_does(chromium, site):
    def function(x):
        return (x[:, None] * x if x.shape[0] % 2 == 0 else x) + torch.rand(()).floor()

    case = of_function(function, [whole(4), whole(300)], {0: Dim.AUTO})
    chromium.load(case.export(site / "open").name)
    assert_matches(list(map(chromium.run, case.calls)), case.expected(), "open")
    for size, cause in (10_000, "outside the exported range for browsers"), (5, "exported for"):
        failure = chromium.evaluate(f"failure(model.run({{x: new Float32Array({size})}}))")
        assert_failure(failure, "input", cause)


def test_a_failed_download_shader_or_device_is_reported(with_golden, site):
    def spoil(plan):
        plan["shaders"] = [shader | {"wgsl": "not WGSL"} for shader in plan["shaders"]]

    (site / "spoiled").write_bytes(with_document("plan", spoil)(golden.PATH.read_bytes()))
    script = """async () => {
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const doomed = await player.load("/golden", {device});
      device.destroy();
      return Promise.all([
        player.load("/absent"),
        player.load("/spoiled").then((model) => model.run({ids: [1]})),
        doomed.run({ids: [1]}),
        player.load("/golden", {signal: AbortSignal.abort()}),
      ].map(failure));
    }"""
    absent, spoiled, lost, aborted = with_golden.evaluate(script)
    assert_failure(absent, "fetch", "answered 404")
    assert_failure(spoiled, "gpu", "WGSL")
    assert_failure(lost, "gpu", "was lost")
    assert aborted["name"] == "AbortError"


def test_a_stalled_download_holds_up_no_other_model_and_can_be_cancelled(with_golden):
    script = """async () => {
      const device = await (await navigator.gpu.requestAdapter()).requestDevice();
      const [other, stop] = [await player.load("/golden", {device}), new AbortController()];
      const most = new Uint8Array(await (await fetch("/golden")).arrayBuffer()).slice(0, -1);
      const stalled = new Response(new ReadableStream({start: (stream) => stream.enqueue(most)}));
      const loading = failure(player.load(stalled, {device, signal: stop.signal}));
      for (let run = 0; run < 3; run++) await other.run({ids: [1]});
      stop.abort();
      return loading;
    }"""
    assert with_golden.evaluate(script)["name"] == "AbortError"


def test_the_example_in_the_manual_runs(chromium, site, monkeypatch):
    monkeypatch.chdir(site)
    scope = {}
    exec(code_blocks("docs/guides/export.md", "python")[0], scope)
    _, script = code_blocks("docs/guides/browser.md", "js")
    script = script.replace("./torch-webgpu/", "./web/") + "export default [...output.data];"
    (site / "example.js").write_text(script)
    shown = chromium.evaluate("import('/example.js').then((module) => module.default)")
    expected = scope["model"](torch.zeros(5, 8)).detach().flatten()
    torch.testing.assert_close(torch.tensor(shown), expected)


def test_integers_are_exact(chromium, site):
    case = integers()
    chromium.load(case.export(site / "integers").name)
    for call, expected in zip(case.calls, case.expected(), strict=True):
        actual = tuple(chromium.run(call).values())
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    for inputs, cause in ("new BigInt64Array(9)", "overflows"), ("[1, 2 ** 53]", "past 2"):
        assert_failure(chromium.evaluate(f"failure(model.run({{x: {inputs}}}))"), "input", cause)


def test_a_failed_run_leaves_a_small_state_as_it_was(with_golden):
    for call, expected in zip(golden.CALLS, golden.expected(), strict=True):
        assert_failure(with_golden.evaluate("failure(model.run({ids: [1, 4]}))"), "index", "range")
        assert_matches(with_golden.run(call), expected, "golden")


def test_after_a_failed_run_a_large_state_needs_a_reset(chromium, site):
    def function(x, counts):
        return counts.index_add_(0, x, torch.ones(2))[:2] * 1

    case = of_function(function, [torch.tensor([0, 1])], counts=torch.zeros(300_000))
    chromium.load(case.export(site / "large").name)
    for ids, code, cause in ([0, -1], "index", "range"), ([0, 1], "state", "earlier run"):
        assert_failure(chromium.evaluate(f"failure(model.run({{x: {ids}}}))"), code, cause)
    chromium.evaluate("model.reset()")
    assert_matches(chromium.run(case.calls[0]), case.expected()[0], "large")


def test_a_costly_run_takes_several_submits(chromium, exported, site):
    def inflate(plan):
        for variant in plan["variants"]:
            for dispatch in variant["dispatches"]:
                assert dispatch["cost"] > 0
                dispatch["cost"] = 2**41

    case, path = exported("cnn")
    (site / "costly").write_bytes(with_document("plan", inflate)(path.read_bytes()))
    script = """async (inputs) => {
      const submit = GPUQueue.prototype.submit;
      let submits = 0;
      GPUQueue.prototype.submit = function (all) { submits++; submit.call(this, all); };
      await model.run(decode(inputs)).finally(() => { GPUQueue.prototype.submit = submit; });
      return submits;
    }"""
    for name, is_costly in (path.name, False), ("costly", True):
        chromium.load(name)
        assert (chromium.evaluate(script, encode(case.calls[0])) > 1) == is_costly
        assert_matches(chromium.run(case.calls[1]), case.expected()[1], "cnn")


def test_a_costly_dispatch_runs_a_row_of_its_grid_at_a_time(chromium, site):
    def inflate(plan):
        dispatches = [each for variant in plan["variants"] for each in variant["dispatches"]]
        long = [each for each in dispatches if each["first_row"] is not None]
        assert long
        for dispatch in long:
            dispatch["cost"] = 2**41

    def function(x):
        return (x[:, None] - x).abs().sum(1)

    case = of_function(function, [whole(300)], {0: Dim("n", min=257, max=2**19)})
    file = case.export(site / "bursts").read_bytes()
    (site / "bursts").write_bytes(with_document("plan", inflate)(file))
    chromium.load("bursts")
    assert_matches(chromium.run(case.calls[0]), case.expected()[0], "bursts")
