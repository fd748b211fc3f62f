"""Sparse tensors on the device, against the CPU."""

import copy
import functools

import pytest
import torch
from torch import nn

from support import judging
from support.helpers import counted
from support.judging import DEVICE
from support.sweeping import PASSED

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (invariant checks|CS. tensor support)")

#: A few sums of a few terms.
TOLERANCE = 32 * torch.finfo(torch.float32).eps


def repeating(*dense, count=7):
    """Of shape 4 × 5. Its entries are out of order, and some share a place."""
    indices = torch.stack([torch.randint(3, (count,)), torch.randint(2, 5, (count,))])
    return torch.sparse_coo_tensor(indices, torch.randn(count, *dense), (4, 5, *dense))


def check(function, *args):
    def job(device):
        return judging.named("result", function(*judging.duplicated(args, device)))

    assert judging.against_cpu(job, TOLERANCE) == PASSED


def gradients(function):
    def run(*args):
        leaves = [each.requires_grad_() for each in args]
        result = function(*leaves)
        return result, judging.gradients(result, leaves)

    return run


def entries(x):
    return x.indices(), x.values()


def ids(x, *values):
    return torch.tensor(values, device=x.device)


#: Each takes two sparse tensors and a dense one, all of one shape.
JOBS = {
    "coalesce": lambda a, b, x: entries(a.coalesce()),
    "to_dense": lambda a, b, x: a.to_dense(),
    "to_sparse": lambda a, b, x: (entries(x.relu().to_sparse()), x.relu().to_sparse(1)),
    "checked": lambda a, b, x: torch.sparse_coo_tensor(
        *entries(a.coalesce()), check_invariants=True
    ),
    "add": lambda a, b, x: (a + b, a.sub(b, alpha=2), entries(a.coalesce() + b.coalesce())),
    "add to dense": lambda a, b, x: (x + a, x - a, x.add_(b, alpha=-0.5), x.half().add_(a * 0)),
    "in place": lambda a, b, x: (a.mul_(2).add_(b).div_(4).neg_(), b.zero_(), x.mul_(a)),
    "scale": lambda a, b, x: (3 * a, a / 3, a * x.sum(), (a * 9).div(2, rounding_mode="floor")),
    "mul": lambda a, b, x: (a * x, x[0] * a, (a * (b * torch.inf)).to_dense()),
    "out": lambda a, b, x: (torch.add(x, a, out=x.new_empty(0)), torch.mul(a, 2, out=b)),
    "pointwise": lambda a, b, x: (a.abs().sqrt(), a.relu(), a.tanh(), a**2, a.isnan(), -a),
    "reduce": lambda a, b, x: (a.sum(), a.sum(1), torch.sparse.sum(a, 0), a.norm()),
    "mask": lambda a, b, x: (x.sparse_mask(a.coalesce()), b.sparse_mask(a.coalesce()).to_dense()),
    "reshape": lambda a, b, x: (a.transpose(0, 1), a.unsqueeze(1), torch.cat([a, b], 1), a[1]),
    "index_select": lambda a, b, x: [a.index_select(n, ids(x, 2, 0, 2)) for n in range(a.dim())],
    "from the end": lambda a, b, x: a.index_select(1, ids(x, -1, 3)),
    "likeness": lambda a, b, x: (torch.zeros_like(a), copy.deepcopy(a), a.half(), a.detach()),
    "sum's gradient": gradients(lambda a, b, x: (torch.sparse.sum(a, -1), torch.sparse.sum(b))),
    "to_dense's gradient": gradients(lambda a, b, x: a.to_dense() * x),
}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(("dense", "count"), [((), 7), ((3,), 7), ((), 0)])
def test_op(name, dense, count):
    if name == "checked" and not count:
        count = 1  # A shape cannot be inferred from no entries.
    check(JOBS[name], repeating(*dense, count=count), repeating(*dense), torch.randn(4, 5, *dense))


PRODUCTS = {
    "sparse.mm": gradients(lambda a, x: torch.sparse.mm(a, x)),
    "sparse.addmm": gradients(lambda a, x: torch.sparse.addmm(x[1:], a, x, beta=2, alpha=0.5)),
    "matmul": lambda a, x: (a @ x, a @ x[:, 0], x.T @ a.t(), torch.spmm(a, x)),
    "integers": lambda a, x: (a * 9).long() @ (x * 9).long(),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("count", [9, 0])
def test_product(name, count, monkeypatch):
    monkeypatch.setattr("torch_webgpu._device.sparse.products._MOST_TERMS", 12)
    check(PRODUCTS[name], repeating(count=count), torch.randn(5, 3))


COMPRESSED = {
    "parts": lambda a, x: (a.crow_indices(), a.col_indices(), a.values(), a.clone(), a.half()),
    "conversions": lambda a, x: (a.to_dense(), a.t().to_sparse(), a.to_sparse().to_sparse_csr()),
    "copy": lambda a, x: torch.empty_like(a).copy_(a),
    "from dense": lambda a, x: x.relu().to_sparse_csr(),
    "matmul": lambda a, x: (a @ x, a @ x[:, 0], x.T @ a.t(), a.sum()),
    "gradient": lambda a, x: gradients(lambda x: (torch.sparse.mm(a, x), a @ x))(x),
}


@pytest.mark.parametrize("name", COMPRESSED)
@pytest.mark.parametrize("count", [9, 0])
@pytest.mark.sweep(0)
def test_csr(name, count):
    check(COMPRESSED[name], repeating(count=count).to_sparse_csr(), torch.randn(5, 3))


def test_a_beta_of_zero_ignores_the_bias():
    check(lambda a, x: torch.addmm(x[1:] * torch.nan, a, x, beta=0), repeating(), torch.randn(5, 3))


@pytest.mark.parametrize(
    "table",
    [
        lambda: nn.Embedding(6, 3, sparse=True, padding_idx=2),
        lambda: nn.EmbeddingBag(6, 3, sparse=True, mode="mean", padding_idx=2),
        lambda: nn.EmbeddingBag(6, 3, sparse=True, mode="sum"),
    ],
)
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
        torch.optim.SparseAdam,
        torch.optim.Adagrad,
    ],
)
def test_an_embedding_trains(table, optimizer):
    table = table()

    def trained(rows):
        model = copy.deepcopy(table).to(rows.device)
        stepper = optimizer(model.parameters())
        for _ in range(3):
            stepper.zero_grad()
            for batch in rows:
                model(batch).square().sum().backward()
            stepper.step()
        return model.weight, model.weight.grad

    check(trained, torch.tensor([[[4, 1], [4, 2]], [[0, 1], [2, 2]]]))


LOOKUPS = {
    "embedding": nn.functional.embedding,
    "padding": functools.partial(nn.functional.embedding, padding_idx=1),
    "only padding": lambda x, *args, **more: LOOKUPS["padding"](x * 0 + 1, *args, **more),
    "bags": nn.functional.embedding_bag,
    "padded bags": functools.partial(nn.functional.embedding_bag, mode="sum", padding_idx=1),
}


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize(("place", "uses"), [("cpu", 1), (DEVICE, 2)])
@pytest.mark.sweep(0)
def test_a_compiled_embedding_has_a_sparse_gradient(name, place, uses):
    def loss(weight, rows):
        found = (LOOKUPS[name](x, weight, sparse=True) for x in rows[:uses])
        return sum(each.square().sum() for each in found)

    def job(device):
        run = loss if device == "cpu" else torch.compile(loss, backend="webgpu", fullgraph=True)
        leaf, ids = judging.duplicated((weight, rows), "cpu" if device == "cpu" else place)
        return judging.named("gradient", torch.autograd.grad(run(leaf, ids), leaf))

    weight = torch.randn(6, 3, requires_grad=True)
    rows = torch.tensor([[[4, 1], [4, 5]], [[1, 1], [2, 0]]])
    assert judging.against_cpu(job, TOLERANCE) == PASSED


@pytest.mark.sweep(0)
def test_padding_does_not_leave_the_frame_to_the_cpu():
    table, rows = nn.Embedding(6, 3, sparse=True, padding_idx=1), torch.tensor([4, 1, 4])
    with counted() as rise:
        found = torch.compile(lambda rows: table(rows).sin(), backend="webgpu")(rows)
    found.sum().backward()
    assert rise["dispatches"] > 0 and table.weight.grad._indices().tolist() == [[4, 4]]


@pytest.mark.sweep(0)
def test_a_running_sum_stays_short():
    total, term = (repeating().to(DEVICE) for _ in range(2))
    for _ in range(6):
        total += term
    assert total._nnz() <= total.numel()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda a, x: a + x,
        lambda a, x: a + 1,
        lambda a, x: x[1:] + a,
        lambda a, x: x.cpu() + a,
        lambda a, x: x.long().add_(a),
        lambda a, x: a / x,
        lambda a, x: a.to_sparse_csr() * 2,
        lambda a, x: torch.bmm(a[None], x.T[None]),
        lambda a, x: a @ x,
        lambda a, x: a @ x.T.half(),
        lambda a, x: a @ x.T.cpu(),
        lambda a, x: x[1:].sparse_mask(a),
        lambda a, x: a.index_select(0, ids(x, 4)),
        lambda a, x: torch.sparse_coo_tensor(ids(x, [9]), x[0, :1], (3,)).to_dense().cpu(),
    ],
)
def test_misuse(misuse):
    with pytest.raises((RuntimeError, IndexError), match="Fix:"):
        misuse(repeating().to(DEVICE), torch.ones(4, 5, device=DEVICE))
