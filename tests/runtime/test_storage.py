"""Dtype widths, and work that exceeds a binding, a buffer, a grid or the count of bindings.

Limits are read once per process, so each set of limits gets a worker process. Most of the
coverage comes from a worker whose bindings hold 4 KiB; a few cases run at the real sizes.
"""

import contextlib
import os

import pytest
import torch
import torch.nn.functional as F

from support.helpers import (
    BOOKKEEPING_BYTES,
    DTYPES,
    check,
    check_call,
    check_exact,
    compile_whole,
    counted,
    each_dtype,
    sample,
    whole,
)
from support.processes import worker
from torch_webgpu import _native
from torch_webgpu._compiler import api

PAGE_BYTES = 4096
BASELINE = {"TORCH_WEBGPU_LIMITS": "baseline"}
SMALL_PAGES = {"_TORCH_WEBGPU_PAGE_BYTES": str(PAGE_BYTES)}

# In float32, just over the 256 MiB of the largest baseline buffer.
ROWS, COLUMNS = 8191, 8209


@contextlib.contextmanager
def cases_with(environment):
    """Yields a function that runs a case in a process started with `environment`."""
    with worker(**environment) as pool:
        yield lambda case, *args: pool.submit(run_case, case, *args).result()


def run_case(case, *args):
    torch.compiler.reset()
    torch.manual_seed(0)
    rise = case(*args)
    _native.translate_new_shaders()
    return rise


@pytest.fixture(scope="module", params=[{}, BASELINE], ids=["adapter", "baseline"])
def at_real_limits(request):
    with cases_with(request.param) as run:
        yield run


@pytest.fixture(scope="module", params=[{}, BASELINE], ids=["adapter", "baseline"])
def with_small_pages(request):
    with cases_with(request.param | SMALL_PAGES) as run:
        yield run


def limits():
    return api.Limits(*_native.limits()), os.environ.get("TORCH_WEBGPU_LIMITS") == "baseline"


@pytest.mark.slice
def test_the_compilers_baseline_is_the_runtimes(at_real_limits):
    found, is_baseline = at_real_limits(limits)
    assert found.binding_bytes >= api.BASELINE.binding_bytes
    assert found == api.BASELINE or not is_baseline


def paged_matrix(dtype=torch.float32, pages=2.5):
    """A matrix whose rows straddle the page boundaries."""
    return whole(int(pages * PAGE_BYTES / dtype.itemsize / 53), 53, dtype=dtype)


def widths(dtype):
    compiled, x = compile_whole(lambda x: x * x), whole(100_001, dtype=dtype)
    compiled(x.clone())
    return check_call(compiled, lambda x: x * x, x)


@each_dtype(DTYPES)
@pytest.mark.sweep(2)
def test_each_dtype_travels_at_its_own_width(at_real_limits, dtype):
    rise = at_real_limits(widths, dtype)
    assert 0 <= rise["bytes_uploaded"] - 100_001 * dtype.itemsize <= BOOKKEEPING_BYTES
    assert 0 <= rise["bytes_downloaded"] - 100_001 * dtype.itemsize <= BOOKKEEPING_BYTES


def test_temporaries_stay_on_the_gpu():
    x = whole(200, 200)
    rise = check_exact(lambda x: ((x @ x).t() + 1).cumsum(0).amax(), x)
    assert rise["bytes_downloaded"] <= BOOKKEEPING_BYTES


def test_a_broadcast_input_is_not_expanded_for_the_upload():
    row = whole(1, 1000)
    compiled = compile_whole(lambda x: x + 1)
    with counted() as rise:
        compiled(row.expand(500, 1000))
    assert rise["bytes_uploaded"] <= row.nbytes + BOOKKEEPING_BYTES


def paged_maps_and_rows(dtype):
    def fn(x, y):
        return {
            "pointwise": x * y + x[0],
            "shifted": x[3:] + y[:-3],
            "to another width": (x > y, x.long()),
            "transposed": x.t().contiguous(),
            "cat": torch.cat([x, y[:5]], dim=0),
            "sum": (x.sum(), x.sum(0), x.sum(1)),
            "cumsum": (x.cumsum(0), x.cumsum(1)),
        }

    return check_exact(fn, paged_matrix(dtype), paged_matrix(dtype))


def paged_indexing(dtype):
    def fn(table, ids):
        found = F.embedding(ids, table)
        table[ids[:10]] = found[-10:]
        table[1:, 7] = 1
        return found

    table = paged_matrix(dtype)
    return check_exact(fn, table, torch.randperm(len(table)))


def paged_rows_longer_than_a_page():
    def fn(x):
        return {
            "max": (tuple(x.max(1)), x.argmax()),
            "cumsum": x.cumsum(1),
            "softmax": x.softmax(1),
            "layer_norm": F.layer_norm(x, x.shape[1:]),
        }

    return check(fn, whole(2, 1500), terms=1500)


def paged_norms():
    def fn(x):
        return x.softmax(0), x.softmax(1), F.layer_norm(x, (53,), x[0], x[-1])

    return check(fn, paged_matrix(), terms=53)


def paged_matmul():
    def fn(a, b, thin):
        return {
            "all three paged": (a @ b.t()).relu(),
            "paged along K": a.t() @ b,
            "matrix @ vector": a @ b[0],
            "vector @ matrix": b[:, 0] @ a,
            "only the result paged": thin @ thin.t(),
            "batched": a.view(4, -1, 53) @ b.view(4, -1, 53).mT,
        }

    return check_exact(fn, paged_matrix(), paged_matrix(), whole(60, 3))


def paged_convolution():
    def fn(x, weight):
        return F.conv2d(x, weight, padding=1), F.max_pool2d(x, 3, 2, 1)

    return check_exact(fn, whole(2, 12, 9, 11), whole(13, 12, 3, 3))


def paged_attention():
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    return check(fn, *(sample(1, 3, 41, 16) for _ in range(3)), terms=57)


def more_pages_than_bindings():
    def fn(x, ids):
        return x + 1, x.t().contiguous(), x.sum(0), x.sum(), x[ids], x @ x[0]

    x = paged_matrix(pages=11)
    return check_exact(fn, x, torch.randint(len(x), (30,)))


def growing_across_pages():
    def fn(x):
        return x.t() * 2, x.sum(0), x @ x[0]

    compiled = compile_whole(fn, dynamic=True)
    for pages in (0.5, 3.5, 1.5):
        rise = check_call(compiled, fn, paged_matrix(pages=pages), ulps=0)
    return rise


def paged_weights():
    model = torch.nn.Sequential(torch.nn.Embedding(70, 40), torch.nn.Linear(40, 70))
    model[1].weight = model[0].weight
    compiled = compile_whole(model)
    for _ in range(2):
        rise = check_call(compiled, model, torch.tensor([0, 25, 26, 69]), terms=40)
        model[0].weight.data[-1] += 1
    return rise


def paged_index_out_of_range():
    compiled, table = compile_whole(F.embedding), paged_matrix()
    with pytest.raises(IndexError):
        compiled(torch.tensor([0, len(table)]), table)
    return check_call(compiled, F.embedding, torch.tensor([0, len(table) - 1]), table)


def large_pointwise():
    return check_exact(lambda x: x * x[-1] + 1, whole(ROWS, COLUMNS))


def large_transposed_copy():
    return check_exact(lambda x: x.t().contiguous(), whole(ROWS, COLUMNS, bound=999))


def large_reductions_and_products():
    def fn(x, thin):
        return {
            "sum": (x.sum(0), x.sum(1), x.sum()),
            "argmax": x.argmax(),
            "matrix @ vector": x @ thin[:, 0],
            "vector @ matrix": thin[:ROWS, 0] @ x,
            "matmul": x @ thin,
        }

    x = whole(ROWS, COLUMNS)
    x[-1, -2] = 9
    return check_exact(fn, x, whole(COLUMNS, 9))


def large_cumsum():
    return check_exact(lambda x: x.cumsum(1), whole(ROWS, COLUMNS))


def large_matmul_result():
    return check_exact(torch.mm, whole(ROWS, 2), whole(2, COLUMNS))


def large_embedding():
    # GPT-2's table, which fits a baseline buffer but not a binding. Row 43,690 lies across 128 MiB.
    ids = torch.tensor([0, 43_689, 43_690, 43_691, 50_256])
    return check_exact(F.embedding, ids, whole(50_257, 768, bound=999))


def many_workgroups():
    def fn(rows, batch):
        return {
            "sum": rows.sum(1),
            "centred": rows - rows.amax(1, keepdim=True),
            "cumsum": rows.cumsum(1),
            "bmm": batch @ batch,
        }

    return check_exact(fn, whole(66_001, 65), whole(66_001, 2, 2))


def many_workgroups_in_one_binding():
    return check_exact(lambda a, b: a + b, whole(4099, 1), whole(4101))


def many_inputs():
    def fn(xs):
        total = sum(xs)
        return {"sum": total, "reduced": (total * xs[0]).sum(1), "cat": torch.cat(xs, dim=1)}

    return check_exact(fn, [whole(5, 7) for _ in range(40)])


def many_outputs():
    return check_exact(lambda x: [x.relu() * factor for factor in range(2, 42)], whole(5, 7))


def many_inputs_round_a_matmul_and_a_gather():
    def fn(xs, ids):
        return sum(xs[2:], xs[0] @ xs[1]), sum(x[ids] for x in xs)

    return check_exact(fn, [whole(7, 7) for _ in range(12)], torch.randint(7, (5,)))


def each_case(*cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.__name__)


@each_dtype(DTYPES)
@each_case(paged_maps_and_rows, paged_indexing)
@pytest.mark.sweep(2)
def test_small_pages_in_every_dtype(with_small_pages, case, dtype):
    assert with_small_pages(case, dtype)["dispatches"] > 0


@each_case(
    paged_rows_longer_than_a_page,
    paged_norms,
    paged_matmul,
    paged_convolution,
    paged_attention,
    more_pages_than_bindings,
    growing_across_pages,
    paged_weights,
    paged_index_out_of_range,
)
@pytest.mark.sweep(5)
def test_small_pages(with_small_pages, case):
    assert with_small_pages(case)["dispatches"] > 0


def paged_sorts_and_transforms():
    def fn(x, long):
        spectra = (torch.view_as_real(torch.fft.rfft(each)) for each in (x[:, :52], long))
        return x.sort(stable=True), long.sort(stable=True), *spectra

    return check(fn, paged_matrix(), whole(3000), terms=3000)


@pytest.mark.slow
def test_sorts_and_transforms_on_small_pages(with_small_pages):
    assert with_small_pages(paged_sorts_and_transforms)["dispatches"] > 0


AT_REAL_LIMITS = [
    large_pointwise,
    large_transposed_copy,
    large_reductions_and_products,
    large_cumsum,
    large_matmul_result,
    large_embedding,
    many_workgroups,
    many_workgroups_in_one_binding,
    many_inputs,
    many_outputs,
    many_inputs_round_a_matmul_and_a_gather,
]
#: One case for each limit: that of a buffer, of a binding, of a grid and of the count of bindings.
IN_SLICE = [large_pointwise, large_embedding, many_workgroups_in_one_binding, many_inputs]


@pytest.mark.parametrize(
    ("at_real_limits", "case"),
    [
        pytest.param(
            limits,
            case,
            id=f"{name}-{case.__name__}",
            marks=[pytest.mark.slice] if limits and case in IN_SLICE else [],
        )
        for name, limits in (("adapter", {}), ("baseline", BASELINE))
        for case in AT_REAL_LIMITS
    ],
    indirect=["at_real_limits"],
    scope="module",
)
def test_real_limits(at_real_limits, case):
    assert at_real_limits(case)["dispatches"] > 0
