"""A draw that is computed again equals the first, and no two draws share their numbers."""

import copy

import pytest
import torch
import torch.nn.functional as F

from support.checkpointed import CASES, WAYS, again, check_replay, out_of_order
from support.helpers import compile_whole


@pytest.mark.parametrize(("block", "way"), CASES)
def test_backward_sees_the_same_draws(block, way):
    check_replay(WAYS[way](block))


def test_a_draw_does_not_depend_on_how_its_graph_is_compiled():
    def draws(x, breaks=False, uses_first=True):
        first = torch.randn_like(x)
        if breaks:
            torch._dynamo.graph_break()
        second = F.dropout(x, 0.5)
        return second, torch.rand_like(x) * x, first + x if uses_first else None

    def run(x, dynamic=False, **options):
        torch.compiler.reset()
        torch.manual_seed(3)
        second, third, _ = torch.compile(draws, backend="webgpu", dynamic=dynamic)(x, **options)
        return second.detach(), third.detach(), torch.get_rng_state()

    x = torch.ones(5, 7)
    expected = run(x)
    with torch.inference_mode():
        others = [run(x)]
    others += [run(x, dynamic=True), run(x, breaks=True), run(x, uses_first=False)]
    others.append(run(x.clone().requires_grad_(), uses_first=False))
    for other in others:
        assert all(map(torch.equal, other, expected))


def test_equal_draws_under_a_checkpoint_differ():
    def block(x):
        return torch.stack([x * torch.rand(50) for _ in range(3)] + [x * torch.randn(50)])

    x = torch.ones(50, requires_grad=True)
    drawn = compile_whole(lambda x: torch.cat([again(block, x), again(block, x)]))(x)
    assert len(drawn.unique()) == drawn.numel()


def test_a_checkpoint_saves_keys_and_no_masks():
    saved = []
    x = torch.ones(1000, requires_grad=True)
    compiled = compile_whole(lambda x: again(out_of_order, x))
    compiled(x)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        compiled(x)
    assert [each.numel() for each in saved if each.data_ptr() != x.data_ptr()] == [3]


@pytest.mark.filterwarnings("ignore:.*Function.> should not be instantiated")
def test_a_draw_in_backward_alone_is_fresh_each_time():
    class Noisy(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return gradient * torch.rand_like(gradient)

    x = torch.ones(50, requires_grad=True)
    total = compile_whole(lambda x: Noisy.apply(x) * torch.rand(()))(x).sum()
    first, second = (torch.autograd.grad(total, x, retain_graph=True)[0] for _ in range(2))
    assert not torch.equal(first, second)


@torch.library.custom_op(
    "torch_webgpu_tests::drawn_on_cpu", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded]
)
def drawn_on_cpu(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


drawn_on_cpu.register_fake(torch.empty_like)


@pytest.mark.parametrize("budget", [0.0, 1.0])
def test_what_the_cpu_draws_is_saved(budget):
    def block(x):
        return x * drawn_on_cpu(x.detach()) * torch.rand_like(x)

    options = {"cpu_fallback": True}
    compiled = compile_whole(lambda x: again(block, x), options=options)
    x = torch.ones(50, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget), pytest.warns(match="CPU"):
        (result := compiled(x)).sum().backward()
    torch.testing.assert_close(x.grad, result.detach())


def test_a_branch_that_draws_is_not_run_again():
    def noisy(x):
        return torch.cond(x.sum() > 0, lambda x: x + torch.rand_like(x), lambda x: -x, (x,))

    def dropped(x):
        return torch.cond(x.sum() > 0, lambda x: F.dropout(x, 0.5), lambda x: -x, (x,))

    x = torch.ones(50, requires_grad=True)
    result = WAYS["no memory"](lambda x: noisy(x) * x)(x)
    result.sum().backward()
    torch.testing.assert_close(x.grad, result.detach() + 1)
    with pytest.raises(Exception, match="Fix: draw them outside"):
        compile_whole(dropped)(x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
def test_gpt2_has_the_same_gradients_with_checkpointing():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        n_layer=2, n_embd=16, n_head=2, vocab_size=32, bos_token_id=0, eos_token_id=0
    )
    plain = transformers.GPT2LMHeadModel(config).train()
    frugal = copy.deepcopy(plain)
    frugal.gradient_checkpointing_enable()
    ids = torch.randint(32, (2, 6))
    for model in (plain, frugal):
        torch.manual_seed(1)
        compile_whole(model)(ids, use_cache=False).logits.square().sum().backward()
    for one, other in zip(plain.parameters(), frugal.parameters(), strict=True):
        torch.testing.assert_close(other.grad, one.grad)
