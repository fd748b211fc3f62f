"""The project's speed targets, and how a run stands against them."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from .cases import Case, Kind, shape_cases
from .peers import OURS, PORTABLE
from .results import Measurement, Results


@dataclass(frozen=True)
class Target:
    """Our speed over the peer's must reach `ratio`; or our bandwidth over that of its `ceiling`."""

    peer: str
    ratio: float
    ceiling: str | None = None
    #: Which of our own peers must reach it.
    ours: str = OURS


def against_onnx_runtime(ratio: float) -> list[Target]:
    """Both ways of exporting the model, since they are far apart."""
    return [Target("ort-plain", ratio), Target("onnxruntime", ratio)]


TARGETS = {
    "pointwise-gated": [Target("cuda", 0.9, ceiling="copy")],
    "pointwise-sincos": [Target("cuda", 0.9, ceiling="copy")],
    **{
        f"{op}-{width}": [Target("cuda", 0.85)]
        for op in ("softmax", "layer_norm", "sum")
        for width in (1024, 4096)
    },
    "matvec": [Target("cuda", 0.75, ceiling="copy")],
    "matmul-square": [Target("cuda", 0.9)],
    "matmul-odd": [Target("cuda", 0.6)],
    "matmul-square-f16": [Target("cuda", 0.35)],
    "attention-causal-f16": [Target("cuda", 0.3)],
    **{
        f"{model}-{variant}": [Target("cuda", ratio)]
        for model in ("bert", "resnet50")
        for variant, ratio in (("b1", 3), ("b1-f16", 3), ("b16", 0.9))
    },
    **{f"bert-b{batch}-host": against_onnx_runtime(10) for batch in (1, 16)},
    **{f"resnet50-b{batch}-host": against_onnx_runtime(2) for batch in (1, 16)},
    "qwen-f16": [Target("cuda", 3), Target("inductor", 1)],
    "gpt2-step": [Target("cuda", 0.8)],
    "first-call": [Target("inductor", 2)],
    **{f"eager-{op}": [Target("cuda", 1 / 4)] for op in ("add", "softmax", "linear")},
}
for model in "bert", "resnet50", "vit":
    for batch, ratio in (1, 3), (16, 2):
        portable = Target("onnxruntime", ratio, ours=PORTABLE)
        TARGETS.setdefault(f"{model}-b{batch}-host", []).append(portable)
#: For the geometric mean over the group "shapes".
SHAPES_TARGET = Target("cuda", 0.8)
#: Our peak memory in inference, over CUDA eager's.
MOST_MEMORY = 1.2


def rivals(case: Case) -> set[str]:
    """The peers that the targets compare a case with."""
    if case.group == "scaling":
        return set()
    targets = TARGETS.get(case.name, [])
    return {peer for target in targets for peer in (target.peer, target.ours)} or {"cuda"}


@dataclass(frozen=True)
class Verdict:
    """`met` is None where one side was not measured."""

    case: str
    target: str
    measured: str
    met: bool | None


def judge_speed(case: Case, cases: dict[str, Case], results: Results, target: Target) -> Verdict:
    rival = cases[target.ceiling or case.name]
    basis = f"{target.ceiling} bandwidth" if target.ceiling else "speed"
    wording = f"{target.ratio:g} × {target.peer} {basis}"
    wording += f", {target.ours}" * (target.ours != OURS)
    ours, theirs = results[case.name].get(target.ours), results[rival.name].get(target.peer)
    if not (isinstance(ours, Measurement) and isinstance(theirs, Measurement)):
        return Verdict(case.name, wording, "-", None)
    ratio = theirs.seconds / ours.seconds
    if target.ceiling:
        ratio *= case.bytes_moved / rival.bytes_moved
    return Verdict(case.name, wording, f"{ratio:.3f}", ratio >= target.ratio)


def judge_warm_call(case: Case, results: Results) -> Verdict:
    wording = "warm: inputs only, no buffers"
    ours = results[case.name].get(OURS)
    if not isinstance(ours, Measurement) or (call := ours.warm_call) is None:
        return Verdict(case.name, wording, "-", None)
    measured = f"{call.bytes_uploaded} B up of {call.input_bytes}, {call.buffers_created} buffers"
    met = call.bytes_uploaded <= call.input_bytes and call.buffers_created == 0
    return Verdict(case.name, wording, measured, met)


def both(results: Results, name: str, peer: str) -> tuple[Measurement, Measurement] | None:
    """Ours and the peer's, if both were measured."""
    ours, theirs = (results.get(name, {}).get(each) for each in (OURS, peer))
    is_measured = isinstance(ours, Measurement) and isinstance(theirs, Measurement)
    return (ours, theirs) if is_measured else None


def judge_shapes(results: Results) -> Verdict:
    """A mean that lacks a shape is not the target's."""
    peer, ratio = SHAPES_TARGET.peer, SHAPES_TARGET.ratio
    wording = f"{ratio:g} × {peer} speed, geometric mean"
    pairs = [both(results, case.name, peer) for case in shape_cases(small=False)]
    if None in pairs:
        return Verdict("shapes", wording, f"lacks {pairs.count(None)} of {len(pairs)}", None)
    mean = statistics.geometric_mean(theirs.seconds / ours.seconds for ours, theirs in pairs)
    return Verdict("shapes", wording, f"{mean:.3f}", mean >= ratio)


def judge_memory(case: Case, results: Results) -> Verdict:
    wording = f"at most {MOST_MEMORY:g} × cuda peak memory"
    if (pair := both(results, case.name, "cuda")) is None:
        return Verdict(case.name, wording, "-", None)
    ratio = pair[0].peak_bytes / pair[1].peak_bytes
    return Verdict(case.name, wording, f"{ratio:.3f}", ratio <= MOST_MEMORY)


def judge_scaling(shallow: Case, deep: Case, results: Results) -> Verdict:
    most = deep.layers / shallow.layers
    wording = f"at most {most:g} × {shallow.name}"
    first, second = (results[case.name].get(OURS) for case in (shallow, deep))
    if not (isinstance(first, Measurement) and isinstance(second, Measurement)):
        return Verdict(deep.name, wording, "-", None)
    ratio = second.seconds / first.seconds
    return Verdict(deep.name, wording, f"{ratio:.3f}", ratio <= most)


def judge(cases: list[Case], results: Results) -> Iterator[Verdict]:
    by_name = {case.name: case for case in cases}
    for case in cases:
        for target in TARGETS.get(case.name, []):
            yield judge_speed(case, by_name, results, target)
    if any(case.group == "shapes" for case in cases):
        yield judge_shapes(results)
    if len(depths := [case for case in cases if case.group == "scaling"]) == 2:
        yield judge_scaling(*depths, results)
    for case in cases:
        if case.kind in (Kind.MODEL, Kind.GENERATION):
            yield judge_memory(case, results)
    yield from (judge_warm_call(case, results) for case in cases if case.kind is Kind.HOST_MODEL)
