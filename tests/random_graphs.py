"""Seeded random graphs, compared with eager. Fusion bugs hide between ops.

    python tests/random_graphs.py --start 0 --count 5000 --jobs 4 [--kind writes] [--device]

A graph is Python source, grown a statement at a time: one is proposed blindly, the graph is run
eagerly, and the statement stays if that worked. So proposals need not know PyTorch's rules.

Rounding raises no false alarms. Inputs are small whole numbers, and a value is *exact* for as
long as it stays small and whole, which any order of evaluation then reproduces bit for bit. The
other values are float32 with a bound on their error, and never reach a discontinuous op.
"""

import argparse
import contextlib
import functools
import multiprocessing
import random
import sys
import traceback
import types
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace

import torch

import torch_webgpu
from support.checkpointed import WAYS
from support.helpers import DTYPES, EPS, check_call, compile_whole, counted, mismatch
from support.on_device import check_on_device

# Products of two values, summed along the longest dimension, stay within float32's 24 bits.
MAX_MAGNITUDE = 256
MAX_LENGTH = 256
MAX_ELEMENTS = 20_000
# Far below 1, so that the tolerance of a graph hides no fault in its exact outputs.
MAX_ERROR = 0.01

SIZES = [2, 3, 4, 5, 7, 8, 12, 16, 17, 33, 64, 67]

# "writes" adds scatters and more ops in place. "draws" adds random ops, and is differentiated.
KINDS = ["plain", "writes", "draws"]
DRAWS = [
    "def noise(shape): return torch.randint(-1, 3, shape)",
    "def dropped(x): return F.dropout(x, 0.5)",
    "",
]


@dataclass(frozen=True)
class Value:
    name: str
    # What it held at the end of each run.
    examples: list[torch.Tensor]
    # A bound on its absolute error; 0 if it is exact.
    error: float = 0.0
    # False for views of an expanded tensor, where several elements may share one address.
    writable: bool = True

    @property
    def rank(self):
        return self.examples[0].dim()

    @property
    def dtype(self):
        return self.examples[0].dtype

    @property
    def elements(self):
        return max(example.numel() for example in self.examples)

    @property
    def length(self):
        return max(max(example.shape, default=1) for example in self.examples)

    @property
    def magnitude(self):
        return max(1.0, *(example.double().abs().max().item() for example in self.examples))

    def is_tame(self):
        if self.rank > 5 or any(example.numel() == 0 for example in self.examples):
            return False
        small = self.elements <= MAX_ELEMENTS and self.length <= MAX_LENGTH
        return small and self.magnitude <= MAX_MAGNITUDE

    def aliases(self, other):
        pairs = zip(self.examples, other.examples, strict=True)
        return any(a.untyped_storage() is b.untyped_storage() for a, b in pairs)


@dataclass(frozen=True)
class Step:
    """A proposed expression."""

    code: str
    operands: tuple[Value, ...]
    # How much it can amplify errors of its operands; None if it needs them exact.
    gain: float | None = 1.0
    rounds: bool = False
    expands: bool = False
    # It writes to its first operand.
    mutates: bool = False


@dataclass
class Graph:
    seed: int
    # The values of the sizes a, b and c, for each run. Two runs make the graph dynamic.
    runs: list[tuple[int, ...]]
    inputs: dict[str, str]
    kind: str = "plain"
    statements: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    tolerance: float = 0.0

    @property
    def dynamic(self):
        return len(self.runs) > 1

    def definitions(self, result=None):
        names = ", ".join(self.inputs)
        lines = [
            "import torch",
            "import torch.nn.functional as F",
            "",
            *(DRAWS if self.kind == "draws" else []),
            "def make_inputs(a, b, c):",
            f"    generator = torch.Generator().manual_seed({self.seed})",
            "    def whole(shape, dtype):",
            "        return torch.randint(-3, 4, shape, generator=generator).to(dtype)",
            *(f"    {name} = {code}" for name, code in self.inputs.items()),
            f"    return {names}",
            "",
            f"def graph({names}):",
            *(f"    {statement}" for statement in self.statements),
            f"    return {result or '[' + ', '.join(self.outputs) + ']'}",
        ]
        return "\n".join(lines)

    def script(self):
        """A program that reproduces this graph's comparison with nothing but torch."""
        if self.kind == "draws":
            return f"{self.definitions()}\n# See check_draws, at the sizes {self.runs[0]}."
        return f"""{self.definitions()}

compiled = torch.compile(graph, backend="webgpu", fullgraph=True, dynamic={self.dynamic})
for sizes in {self.runs}:
    ours, theirs = make_inputs(*sizes), make_inputs(*sizes)
    actual, expected = compiled(*ours), graph(*theirs)
    torch.testing.assert_close((actual, ours), (expected, theirs), rtol=0, atol={self.tolerance})
"""

    def functions(self, result=None, **replaced):
        # Dynamo finds an inlined function's globals by importing its module.
        name = f"random_graph_{len(sys.modules)}"
        namespace = vars(sys.modules.setdefault(name, types.ModuleType(name)))
        exec(self.definitions(result), namespace)
        namespace |= replaced
        return namespace["make_inputs"], namespace["graph"]


class Proposer:
    """Proposes steps over the values so far. Many are invalid, and raise here or when run."""

    def __init__(self, rng, values, kind):
        self.rng = rng
        self.kind = kind
        self.values = values

    def propose(self):
        weights = {
            self.unary: 3,
            self.smooth: 2,
            self.binary: 8,
            self.cast: 1.5,
            self.view: 6,
            self.reshape: 3,
            self.reduction: 3,
            self.broadcast_reduction: 2,
            self.normalization: 1.5,
            self.matmul: 8,
            self.cat: 2,
            self.gather: 3,
            self.cumsum: 1,
            self.mutation: 7,
        }
        if self.kind == "writes":
            weights |= {self.scatter: 20, self.scatter_in_place: 14, self.rewrite: 14}
        elif self.kind == "draws":
            # Gradients then stay in float32, and a checkpoint allows no writes.
            weights |= {self.draw: 12, self.scatter: 4, self.mutation: 0, self.cast: 0}
            weights |= {self.smooth: 0, self.normalization: 0}
        (kind,) = self.rng.choices(list(weights), list(weights.values()))
        return kind(self.pick())

    def pick(self):
        """Any value, but more often a recent one, so that graphs grow deep as well as wide."""
        return self.rng.choice(self.values[-3:] if self.rng.random() < 0.6 else self.values)

    def pick_fitting(self, x):
        """A value in other memory that broadcasts to `x`. A blind pick would rarely be one."""

        def fits(y):
            sizes = zip(y.examples[0].shape[::-1], x.examples[0].shape[::-1], strict=False)
            return y.rank <= x.rank and all(size in (1, wanted) for size, wanted in sizes)

        return self.rng.choice([y for y in self.values if fits(y) and not y.aliases(x)])

    def one_of(self, *options):
        return self.rng.choice(options)

    def dim(self, x):
        return self.rng.randrange(x.rank)

    def subscript(self, x):
        forms = [":", ":", ":", "1:", ":-1", "::2", "1::3", ":2", "-1:", "0", "-1"]
        return ", ".join(self.rng.choices(forms, k=self.dim(x) + 1))

    def unary(self, x):
        if self.rng.random() < 0.25:
            return Step(self.one_of("({} > 0)", "({} != 1)", "({} // 2)"), (x,), gain=None)
        forms = ["-{}", "{}.abs()", "{}.relu()", "{} + 1", "2 - {}", "{} * 3", "{}.clone()"]
        return Step(self.rng.choice(forms), (x,), gain=3)

    def smooth(self, x):
        function = self.one_of("torch.tanh", "torch.sigmoid", "torch.sin", "F.silu", "F.gelu")
        return Step(function + "({}.float() / 3)", (x,), rounds=True)

    def binary(self, x):
        y, z = self.pick(), self.pick()
        return self.one_of(
            Step(self.one_of("{} + {}", "{} - {}"), (x, y)),
            Step(self.one_of("torch.maximum({}, {})", "torch.minimum({}, {})"), (x, y)),
            Step("{} * {}", (x, y), gain=max(x.magnitude, y.magnitude)),
            Step(self.one_of("{} < {}", "{} == {}", "{} >= {}"), (x, y), gain=None),
            Step("torch.where({} > 0, {}, {})", (z, x, y), gain=None),
            Step("{}.unsqueeze(-1) + {}", (x, y)),
        )

    def cast(self, x):
        return Step(f"{{}}.to({self.rng.choice(DTYPES)})", (x,), gain=None)

    def permutation(self, x):
        return self.rng.sample(range(x.rank), x.rank)

    def view(self, x):
        return self.one_of(
            Step(f"{{}}.permute({self.permutation(x)})", (x,)),
            Step(f"{{}}.transpose({self.dim(x)}, -1)", (x,)),
            Step(f"{{}}[{self.subscript(x)}]", (x,)),
            Step(f"{{}}[{self.subscript(x)}]", (x,)),
            Step(f"{{}}.unsqueeze({self.dim(x)})", (x,)),
            Step("{}.expand_as({})", (x, self.pick()), expands=True),
            Step("{0}.unsqueeze(-1).expand(*{0}.shape, 3)", (x,), expands=True),
        )

    def reshape(self, x):
        source = self.one_of("{0}", f"{{0}}.permute({self.permutation(x)})")
        ending = self.one_of(
            ".contiguous()",
            f".flatten({self.dim(x)})",
            f".reshape(-1, {{0}}.shape[{self.dim(x)}])",
            f".reshape({{0}}.shape[{self.dim(x)}], -1)",
            f".reshape({self.one_of(2, 3, 4)}, -1)",
            ".reshape({0}.shape)",
        )
        return Step(source + ending, (x,))

    def reduction(self, x):
        dim, keep = self.dim(x), self.one_of("", ", keepdim=True")
        dims = self.one_of(dim, -1, self.permutation(x)[:2], self.permutation(x))
        return self.one_of(
            Step(f"{{}}.sum({dims}{keep})", (x,), gain=x.elements),
            Step(f"{{}}.{self.one_of('amax', 'amin')}({dims}{keep})", (x,)),
            Step(f"{{}}.float().mean({dims}{keep})", (x,), gain=4, rounds=True),
            Step(f"{{}}.argmax({dim}{keep})", (x,), gain=None),
        )

    def broadcast_reduction(self, x):
        # Without keepdim, the result lines up with another dimension than it came from.
        dim, keep = self.dim(x), self.rng.random() < 0.8
        code = f"{{}} - {{}}.{self.one_of('sum', 'amax')}({dim}, keepdim={keep})"
        return Step(code, (self.one_of(x, self.pick()), x), gain=x.length)

    def normalization(self, x):
        code = self.one_of(
            f"{{0}}.float().softmax({self.dim(x)})",
            "{0}.float().softmax(-1)",
            "F.layer_norm({0}.float(), {0}.shape[-1:], eps=1.0)",
        )
        return Step(code, (x,), gain=8, rounds=True)

    def matmul(self, x):
        y = self.pick()
        right = self.one_of("{1}", "{1}.transpose(-1, -2)") + ".to({0}.dtype)"
        # The cast of the right operand must not round it.
        if y.error and x.dtype != torch.float32:
            y = x
        gain = x.length * max(x.magnitude, y.magnitude)
        return Step(self.one_of("{0}", "{0}.transpose(-1, -2)") + " @ " + right, (x, y), gain=gain)

    def cat(self, x):
        code = self.one_of("torch.cat([{0}, {1}], %d)", "torch.cat([{1}, {0}, {1}], %d)")
        code = self.one_of(code, code, "torch.stack([{0}, {1}], %d)")
        return Step(code % self.dim(x), (x, self.pick()))

    def gather(self, x):
        dim, y = self.dim(x), self.pick()
        # Dynamo would read a 0-d index on the host.
        source = "{1}" if y.rank else "{1}[None]"
        index = f"{source}.long().abs().clamp(max={{0}}.shape[{dim}] - 1)"
        code = self.one_of(
            f"{{0}}.gather({dim}, {index})",
            f"{{0}}.index_select({dim}, {index}.flatten())",
            f"{{0}}[{':, ' * dim}{index}]",
        )
        return Step(code, (x, y), gain=None)

    def cumsum(self, x):
        return Step(f"{{}}.cumsum({self.dim(x)})", (x,), gain=x.length)

    def mutation(self, x):
        y, part = self.pick_fitting(x), self.subscript(x)
        code, operands = self.one_of(
            (self.one_of("{}.add_(1)", "{}.neg_()", "{}.relu_()"), (x,)),
            (self.one_of("{}.add_({})", "{}.sub_({})", "{}.mul_({})"), (x, y)),
            ("{}.copy_({})", (x, y)),
            (f"{{}}[{part}] = {self.one_of(0, 1, 2)}", (x,)),
            (f"{{}}[{part}] = {{}}[{part}]", (x, y)),
            ("{0}[torch.arange(0, {0}.shape[0], 2)] = {1}[-1]", (x, y)),
        )
        return Step(code, operands, gain=None, mutates=True)

    def scatter(self, x, ending=""):
        """Many indices repeat, so no form is used whose answer would depend on their order."""
        dim, ids, y = self.dim(x), self.pick(), self.pick()
        index = f"({{1}}.long() % {{0}}.shape[{dim}])"
        line, values = f"{index}.flatten()", "{2}.to({0}.dtype)"
        rows = f"{values}.expand_as({{0}}).index_select({dim}, {line}.flip(0))"
        combine, with_self = self.one_of("sum", "amax", "amin"), self.one_of(True, False)
        name, arguments = self.one_of(
            ("scatter", f"{dim}, {index}, 2"),
            ("scatter_add", f"{dim}, {index}, {values}"),
            ("scatter_reduce", f"{dim}, {index}, {values}, {combine!r}, include_self={with_self}"),
            ("index_add", f"{dim}, {line}, {rows}"),
            ("index_fill", f"{dim}, {line} - {{0}}.shape[{dim}], 1"),
            ("index_put", f"[{{1}}.long().flatten() % {{0}}.shape[0]], {values}, True"),
            ("masked_fill", "{1} > 0, 2"),
        )
        code = f"{{0}}.{name}{ending}({arguments})"
        return Step(code, (x, ids, y), gain=None, mutates=bool(ending))

    def scatter_in_place(self, x):
        return self.scatter(x, "_")

    def rewrite(self, x):
        """In place, from the tensor's own old elements or through a view of it."""
        dim, y = self.dim(x), self.pick_fitting(x)
        code = self.one_of(
            f"{{0}}.copy_({{0}}.flip({dim}))",
            f"{{0}}.add_({{0}}.roll(1, {dim}))",
            f"{{0}}.sub_({{0}}.amax({dim}, keepdim=True))",
            f"{{0}}.cumsum_({dim})",
            f"{{0}}[{self.subscript(x)}].mul_(2)",
            f"{{0}}.transpose({dim}, -1)[0].zero_()",
            self.one_of("{0}.diagonal().fill_(3)", "{0}.tril_()", "{0}.clamp_(-1, 2)"),
            self.one_of("{0} %= 3", "{0} *= {1}", "{0}[{0} > 0] = -1"),
        )
        return Step(code, (x, y), gain=None, mutates=True)

    def draw(self, x):
        forms = "dropped({0}.float())", "{0} * noise({0}.shape)", "{0} + noise({0}.shape[-1:])"
        return Step(self.rng.choice(forms), (x,), gain=None)


def evaluate(graph):
    """What each variable of the graph holds at the end of each run."""
    make_inputs, fn = graph.functions(result="locals()")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(graph.seed)
        runs = [fn(*make_inputs(*sizes)) for sizes in graph.runs]
        if graph.kind == "draws":
            # This raises for a statement that eager cannot differentiate.
            first, *others = make_inputs(*graph.runs[0])
            sum(each.sum() for each in fn(first.requires_grad_(), *others).values()).backward()
    return {name: [run[name] for run in runs] for name in runs[0]}


def extend(graph, values, step):
    """Returns the graph and its values with `step` added, or None if it would be unsound."""
    first, *others = step.operands
    inherited = sum(operand.error for operand in step.operands)
    if (inherited and step.gain is None) or (step.rounds and graph.kind == "draws"):
        return None
    # Eager's own result is undefined where a write overlaps itself or what it reads.
    overlaps = any(first.aliases(other) for other in others)
    if step.mutates and (overlaps or not first.writable):
        return None

    code = step.code.format(*(operand.name for operand in step.operands))
    name = first.name if step.mutates else f"v{len(graph.statements)}"
    statement = code if step.mutates else f"{name} = {code}"
    graph = replace(graph, statements=[*graph.statements, statement])
    examples = evaluate(graph)
    values = {value.name: replace(value, examples=examples[value.name]) for value in values}
    result = Value(name, examples[name])
    if not result.is_tame():
        return None
    if step.mutates:
        return graph, list(values.values())

    error = 0.0
    if inherited or step.rounds:
        largest = max(value.magnitude for value in (result, *step.operands))
        error = step.gain * (inherited + 8 * EPS * largest)
        if error > MAX_ERROR or result.dtype != torch.float32:
            return None
    writable = not step.expands and (first.writable or not result.aliases(values[first.name]))
    return graph, [*values.values(), replace(result, error=error, writable=writable)]


def random_input(rng, kind):
    dtype = torch.float32 if kind == "draws" else rng.choice([torch.float32] * 5 + DTYPES)
    shape = rng.choice(["a, b", "a, b", "b, c", "b, b", "c, a, b", "b,", "a, 1", "c, 1, b", ""])
    layouts = {"": shape}
    if shape.count(", ") == 1:
        rows, columns = shape.split(", ")
        layouts |= {".t()": f"{columns}, {rows}", "[1:, :-2]": f"{rows} + 1, {columns} + 2"}
    view, stored = rng.choice([("", shape), *layouts.items()])
    return f"whole(({stored}), {dtype}){view}"


def generate(seed, kind="plain"):
    rng = random.Random(seed)
    runs = [
        (rng.choice(SIZES), rng.choice(SIZES), rng.choice(SIZES[:4]))
        for _ in range(rng.choice([1, 1, 2]))
    ]
    inputs = {"x0": "whole((a, b), torch.float32)"}
    inputs |= {f"x{i}": random_input(rng, kind) for i in range(1, rng.randint(2, 4))}
    graph = Graph(seed, runs, inputs, kind)
    values = [Value(name, examples) for name, examples in evaluate(graph).items()]

    length = rng.randint(4, 20)
    while len(graph.statements) < length:
        with contextlib.suppress(IndexError, RuntimeError, TypeError, ValueError):
            step = Proposer(rng, values, kind).propose()
            graph, values = extend(graph, values, step) or (graph, values)

    # Return most of what nothing else reads, so that little is dead, and some of what is read.
    *earlier, last = values
    words = " ".join(graph.statements).translate(str.maketrans(".,()[]-", " " * 7)).split()
    chosen = [v for v in earlier if rng.random() < (0.8 if words.count(v.name) == 1 else 0.1)]
    # The arithmetic gives the GPU work even if everything else is a view.
    outputs = [*(value.name for value in chosen), f"{last.name} + 1"]
    return replace(graph, outputs=outputs, tolerance=max(v.error for v in [*chosen, last]))


def check_graph(graph, backend="webgpu"):
    torch.compiler.reset()
    make_inputs, fn = graph.functions()
    compiled = torch.compile(fn, backend=backend, fullgraph=True, dynamic=graph.dynamic)
    options = {"ulps": 0, "absolute": graph.tolerance, "dispatches": backend == "webgpu"}
    for sizes in graph.runs:
        check_call(compiled, fn, *make_inputs(*sizes), **options)


def check_eagerly_on_device(graph):
    make_inputs, fn = graph.functions()
    for sizes in graph.runs:
        rise = check_on_device(fn, *make_inputs(*sizes), ulps=0, absolute=graph.tolerance)
        assert rise["dispatches"] > 0


def check_draws(graph, device="cpu"):
    """Runs the graph in one of the ways that recompute it, and compares its gradient too.

    A draw depends only on the generator and on its elements' positions. So eager can be given the
    same numbers, by drawing each in a graph of its own.
    """

    def observe(fn, wrap, device):
        first, *others = (each.to(device) for each in make_inputs(*graph.runs[0]))
        run = wrap(lambda x: torch.cat([y.flatten().float() for y in (x, *fn(x, *others))]))
        torch.manual_seed(graph.seed)
        result = run(first.requires_grad_())
        result.backward((torch.arange(len(result)) % 3 - 1.0).to(device))
        return result.detach().cpu(), first.grad.cpu()

    def alone(draw):
        compiled = compile_whole(draw, dynamic=True)
        return lambda shape: compiled(torch.ones(shape, device=device).flatten()).cpu().view(shape)

    torch.compiler.reset()
    noise, kept = (
        alone(lambda ones: torch.randint(-1, 3, ones.shape, device=device)),
        alone(lambda ones: torch.nn.functional.dropout(ones, 0.5)),
    )
    make_inputs, eager = graph.functions(noise=noise, dropped=lambda x: x * kept(x.shape))
    _, ours = graph.functions(noise=lambda shape: torch.randint(-1, 3, shape, device=device))
    way = random.Random(graph.seed).choice([way for way in WAYS if way != "nested"])
    with counted() as rise:
        actual = observe(ours, WAYS[way], device)
    expected = observe(eager, lambda fn: fn, "cpu")
    assert rise["dispatches"] > 0
    # Equal maxima share a gradient, in fractions that round.
    problem = mismatch(actual[0], expected[0], ulps=0) or mismatch(
        actual[1], expected[1], terms=MAX_ELEMENTS
    )
    assert not problem, f"{way}: {problem}"


def failure_of(check, *arguments):
    try:
        check(*arguments)
    except Exception:
        return traceback.format_exc(limit=-4)
    return None


def run_seed(seed, kind, on_device):
    """Returns "passed", "failed" or "upstream", and what to print."""
    graph = generate(seed, kind)
    if on_device:
        torch_webgpu.enable_device()
    if kind == "draws":
        failure = failure_of(check_draws, graph, "webgpu" if on_device else "cpu")
    else:
        failure = failure_of(check_eagerly_on_device if on_device else check_graph, graph)
    if not failure:
        return "passed", ""
    if kind != "draws" and not on_device and failure_of(check_graph, graph, "aot_eager"):
        return "upstream", f"# seed {seed} fails with PyTorch's own aot_eager backend too\n"
    comment = "".join(f"# {line}\n" for line in failure.splitlines())
    return "failed", f"# seed {seed} FAILED\n{comment}{graph.script()}\n"


def main():
    parser = argparse.ArgumentParser(description="Compare random graphs with eager PyTorch.")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--kind", choices=KINDS, default="plain", help="which ops they have")
    parser.add_argument(
        "--device", action="store_true", help="eagerly on the device, but for draws"
    )
    options = parser.parse_args()
    run = functools.partial(run_seed, kind=options.kind, on_device=options.device)

    seeds = range(options.start, options.start + options.count)
    totals = {"passed": 0, "failed": 0, "upstream": 0}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, torch.set_num_threads, (1,)) as pool:
        for outcome, report in pool.map(run, seeds):
            totals[outcome] += 1
            print(report, end="", flush=True)
    print("# " + ", ".join(f"{count} {outcome}" for outcome, count in totals.items()))
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
