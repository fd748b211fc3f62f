"""`python -m torch_webgpu report`: it finds what is wrong, outlives a crash, and names no one."""

import math
import os
import re
import signal
import time

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from support.graphs import program
from support.processes import run_fresh_python
from torch_webgpu import _native
from torch_webgpu._commands import report
from torch_webgpu._commands.report import markdown, steps, survey
from torch_webgpu._commands.report.cases import CASES
from torch_webgpu._commands.report.worker import Hang, Worker, WorkerError

ADAPTER = {"name": "A | B", "backend": "metal", "device_type": "integrated", "driver": ""}


def scripted(step, *arguments):
    """A GPU that gets one tile size wrong, and whose driver crashes on another."""
    match step.__name__, arguments:
        case "check", ("GEMM, float16", {"tile": 1}):
            return "3 of 9 values differ"
        case "check", ("softmax", {"tile": 2}):
            raise WorkerError("cannot open /home/Ada Lovelace/.cache/x")
    return {
        "adapters": [{**ADAPTER, "software": False, "selected": True}],
        "target": "Target { }",
        "peaks": (100e9, 2e12, 8e12),
        "candidates": [steps.Candidate({"tile": n}, "gemm" * bool(n), f"{n}x") for n in range(3)],
        "timing": steps.Timing("8x8", 1e-3, 10**6, 4 * 10**9, True, "tiles"),
    }.get(step.__name__)


def surveyed(seconds):
    findings = survey.Findings()
    survey.run_survey(findings, scripted, seconds, lambda _: None)
    environment = {"TORCH_WEBGPU_LIMITS": "baseline", "TORCH_WEBGPU_CACHE_DIR": "secret"}
    return findings, markdown.render(findings, environment)


@pytest.mark.no_gpu
def test_failures_are_listed_and_the_rest_still_runs():
    findings, text = surveyed(math.inf)
    assert not findings.passed
    assert f"**Failures: 2.** {3 * len(CASES) - 2} of {3 * len(CASES)} schedules" in text
    assert "| GEMM, float16 | 1x | 3 of 9 values differ |" in text
    assert "| softmax | 2x | cannot open (a path) |" in text
    assert "| 1.000 | 1.0 | 4 | 50% of arithmetic |" in text and "| A \\| B | metal |" in text
    assert "LIMITS=baseline" in text and "secret" not in text


@pytest.mark.no_gpu
def test_with_no_time_each_default_and_each_kind_is_still_checked():
    findings, text = surveyed(0)
    assert findings.passed and len(findings.checked) == len(CASES) + 1
    assert f"{2 * len(CASES) - 1} more were not tried" in text


@pytest.mark.no_gpu
def test_a_pass_on_a_software_driver_is_not_taken_for_a_gpus():
    findings, text = surveyed(0)
    findings.adapters[0]["software"] = True
    assert "No GPU" in markdown.render(findings, {}) and "No GPU" not in text


@pytest.mark.no_gpu
def test_it_gives_up_on_a_gpu_that_keeps_hanging():
    def hanging(step, *arguments):
        if step is steps.check:
            raise Hang("no answer")
        return scripted(step, *arguments)

    with pytest.raises(WorkerError, match="hung 2 times"):
        survey.run_survey(findings := survey.Findings(), hanging, 120, lambda _: None)
    assert len(findings.failures) == 2


@pytest.mark.no_gpu
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_report_prints_what_it_found(interruption, monkeypatch, capsys):
    def interrupted(_, step, *arguments):
        if step is steps.timing:
            signal.raise_signal(interruption)
        return scripted(step, *arguments)

    monkeypatch.setattr(Worker, "__call__", interrupted)
    # The second arrives while the first is being cleared up.
    monkeypatch.setattr(Worker, "_stop", lambda _: signal.raise_signal(interruption))
    handler = signal.getsignal(signal.SIGTERM)
    assert report.main([], "report") == 1
    assert signal.getsignal(signal.SIGTERM) is handler
    assert f"interrupted. {len(CASES) + 1} of {len(CASES) + 1} schedules" in capsys.readouterr().out


@pytest.mark.no_gpu
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(["/home/{}/a.py", "C:\\Users\\{}\\a", "~/{}/x", "\\\\host\\{}\\a", "/home/{}"]),
    st.text("xyz é-.'", max_size=6),
    st.sampled_from(["{}", "in '{}' at 3", "file={}: no\nthen {}", "dlopen({})"]),
)
def test_no_path_is_kept(path, name, message):
    found = markdown.without_paths(message.replace("{}", path.format(f"Q{name}Q")))
    assert "Q" not in found and "\n" not in found
    assert markdown.without_paths("3 GB/s, or 1 / 2") == "3 GB/s, or 1 / 2"


@pytest.mark.no_gpu
def test_only_rounding_is_forgiven():
    precise = torch.tensor([1.0, math.nan, math.inf, 100.0], dtype=torch.float64)
    rounded = precise.float().nextafter(torch.tensor(math.inf))
    assert steps.difference(precise.half(), precise, 0) is None
    assert steps.difference(rounded, precise, 1) is None
    assert steps.difference(rounded, precise, 0).startswith("2 of 4")
    for place, wrong in enumerate([1.001, 0.0, math.nan, math.inf]):
        got = precise.float().index_fill(0, torch.tensor(place), wrong)
        assert f"at [{place}]" in steps.difference(got, precise, 9)


@pytest.mark.no_gpu
@pytest.mark.parametrize("seconds", ["-1", "nan", "soon"])
def test_a_bad_time_is_refused(seconds, capsys):
    with pytest.raises(SystemExit):
        report.main([f"--seconds={seconds}"], "report")
    assert "Fix:" in capsys.readouterr().err


def test_a_check_runs_on_the_gpu_and_sees_a_wrong_result(monkeypatch):
    assert steps.check("add", {}) is None
    right = steps._expected("add")
    monkeypatch.setattr(steps, "_expected", lambda _: [right[0] + 1])
    assert steps.check("add", {}).startswith("3001 of 3001 values differ")


@pytest.mark.slow
def test_causal_attention_is_credited_only_with_what_its_mask_keeps():
    # Two products, each of two heads of 128 queries, 128 keys and 64 columns.
    unmasked = 2 * 2 * (2 * 128 * 128 * 64)
    assert steps.timing("attention, float32", 512).flops == pytest.approx(unmasked / 2, rel=0.1)


@pytest.mark.slow
def test_the_cases_reach_every_schedule_in_the_registry():
    low_ir, symbols = program("softmax")
    with pytest.raises(ValueError, match="expected one of") as refusal:
        _native.Program(low_ir).plan(symbols, "{}", '{"schedule": {"?": {}}}')
    reached = set()
    for name in CASES:
        found = steps.candidates(name, survey.USUAL_SIDE)
        reached |= {each.kind for each in found}
        for each, sizes in steps._launches(name, CASES[name].arguments(CASES[name].small)):
            defaults = (kernel[0] for kernel in each.plan(sizes)[1] if kernel)
            reached |= {re.match(r'{"schedule":{"(\w+)', config)[1] for config in defaults}
        # A kernel with only one schedule lists no candidates.
        names = re.findall(r"(?:^|; )([\w ]+):", found[0].description)
        reached |= {each.lower().replace(" ", "_") for each in names}
    assert set(re.findall(r"`(\w+)`", str(refusal.value))) <= reached


@pytest.mark.slow
@pytest.mark.no_gpu
def test_the_worker_outlives_an_error_a_crash_and_a_hang():
    with Worker({"MARK": "set"}, patience=120) as worker:
        with pytest.raises(WorkerError, match="ValueError: math domain"):
            worker(math.sqrt, -1)
        with pytest.raises(WorkerError, match="exit code 7"):
            worker(os._exit, 7)
        assert worker(os.getenv, "MARK") == "set"
        worker._patience = 0.1
        with pytest.raises(Hang, match="no answer"):
            worker(time.sleep, 600)


@pytest.mark.slow
def test_a_whole_report(tmp_path):
    command = ["-m", "torch_webgpu", "report", "--seconds", "0"]
    finished = run_fresh_python(*command, TORCH_WEBGPU_CACHE_DIR=str(tmp_path))
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "**Passed.**" in finished.stdout and "| GEMM, float16 | " in finished.stdout
    assert not list(tmp_path.iterdir())

    finished = run_fresh_python(*command, TORCH_WEBGPU_ADAPTER="no adapter")
    assert finished.returncode == 1 and "**Stopped early:**" in finished.stdout
