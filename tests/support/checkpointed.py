"""Random blocks, and the ways in which PyTorch runs them again for backward.

Each block is linear in its input. So at ones its gradient is its result, whatever was drawn.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from support.helpers import compile_whole, counted

SHAPE = (2, 2, 8, 8)

# Dynamo's first compile would do this, and a checkpoint refuses that inside it.
if torch.cuda.is_available():
    torch.cuda.init()

again = partial(checkpoint, use_reentrant=False)


def out_of_order(x):
    first, second, third = F.dropout(x, 0.3), torch.randn_like(x), torch.randint_like(x, 9)
    return x * third + x * second + 2 * first


def with_dead_draws(x):
    torch.rand_like(x)
    noise = torch.randn_like(x)
    # Only backward needs the first factor, and only forward the last one.
    scaled = (x - x.detach()) * noise
    return F.dropout(x, 0.5) + scaled + (x * noise).detach() + 0 * torch.rand_like(x)


def by_rejection(x):
    rate = torch.full_like(x, 3)
    order = torch.randperm(x.shape[-1], device=x.device)
    return x * order + x * torch._standard_gamma(rate)


def attention(x):
    """Each weight is an eighth before the dropout, and the values put one in each element."""
    zeros, eye = torch.zeros_like(x), torch.eye(8, device=x.device).expand_as(x)
    kept = F.scaled_dot_product_attention(zeros, zeros, eye, dropout_p=0.5)
    return x * kept + x * F.scaled_dot_product_attention(zeros, zeros, eye)


def cut_by_the_host(x):
    first = F.dropout(x, 0.5)
    count = (x.detach() > 0).nonzero().shape[0]
    return first * torch.rand_like(x) + x * (torch.rand_like(x) * count / x.numel())


def _selectively(saved):
    def policy(context, op, *args, **kwargs):
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        is_saved = is_random == saved
        return CheckpointPolicy.MUST_SAVE if is_saved else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = partial(create_selective_checkpoint_contexts, policy)
    return lambda block: compile_whole(lambda x: again(block, x, context_fn=contexts))


def _under_budget(budget):
    def wrap(block):
        compiled = compile_whole(block)

        def run(x):
            with torch._functorch.config.patch(activation_memory_budget=budget):
                return compiled(x)

        return run

    return wrap


BLOCKS = [out_of_order, with_dead_draws, by_rejection, attention, cut_by_the_host]
WAYS = {
    "outside": lambda block: partial(again, compile_whole(block)),
    "outside, reentrant": lambda b: partial(checkpoint, compile_whole(b), use_reentrant=True),
    "inside": lambda block: compile_whole(lambda x: again(block, x)),
    "inside, reentrant": lambda b: compile_whole(lambda x: checkpoint(b, x, use_reentrant=True)),
    "nested": lambda b: compile_whole(lambda x: again(lambda x: again(b, x) + b(x), x)),
    "both sides": lambda block: partial(again, compile_whole(lambda x: again(block, x))),
    "draws saved": _selectively(saved=True),
    "all but draws saved": _selectively(saved=False),
    "no memory": _under_budget(0.0),
    "little memory": _under_budget(0.05),
}
#: Every way on one block, and the three that differ most on the others.
CASES = [(out_of_order, way) for way in WAYS] + [
    (block, way) for block in BLOCKS[1:] for way in ("outside, reentrant", "inside", "no memory")
]


def check_replay(run, device="cpu"):
    """Two calls overlap, and the first one's graph is walked twice."""
    first, second = (torch.ones(SHAPE, device=device, requires_grad=True) for _ in range(2))
    with counted() as rise:
        results = run(first), run(second)
        results[0].sum().backward(retain_graph=True)
        results[1].sum().backward()
        results[0].sum().backward()
    assert not torch.equal(*results)
    torch.testing.assert_close(first.grad.cpu(), 2 * results[0].detach().cpu())
    torch.testing.assert_close(second.grad.cpu(), results[1].detach().cpu())
    assert rise["dispatches"] > 0
    assert rise["cpu_fallbacks"] == 0
