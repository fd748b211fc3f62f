"""A bad index or divisor is found late. It reaches its own thread, and spoils nothing unseen."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support.helpers import compile_whole, succeeds
from support.on_device import DEVICE

pytestmark = pytest.mark.slice

SPOILED = "holds nothing valid.*Fix:"


def tensor(*values):
    return torch.tensor(values, device=DEVICE)


def fault():
    return tensor(1.0, 2.0)[tensor(9)]


def reported():
    with pytest.raises(IndexError, match=r"out of range for.*Fix:"):
        torch.webgpu.synchronize()


def elsewhere(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_the_error_goes_to_the_thread_that_caused_it_and_only_once():
    x = tensor(3.0)
    fault()
    assert elsewhere(lambda: (x[tensor(0)] + 1).tolist()) == [4]
    elsewhere(torch.webgpu.synchronize)
    with pytest.raises(IndexError):
        x + 1
    assert (x + 1).tolist() == [4]


def test_each_of_two_threads_gets_its_own_kind():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: tensor(1) // tensor(0)).result()
        fault()
        reported()
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            pool.submit(torch.webgpu.synchronize).result()


def test_a_result_and_all_that_is_made_from_it_raise_on_any_thread():
    wrong = fault()
    derived = (wrong * 2).sum()
    with pytest.raises(IndexError, match=SPOILED):
        elsewhere(lambda: (derived + 1).item())
    reported()
    for use in (wrong.cpu, derived.item, wrong[0].item, wrong.clone, lambda: tensor(1.0) + wrong):
        with pytest.raises(IndexError, match=SPOILED):
            use()


WRITES = {
    "in place": lambda x: x.add_(1),
    "through a view": lambda x: x[1:].fill_(7),
    "from the host": lambda x: x.copy_(torch.ones(3)),
    "out=": lambda x: torch.neg(tensor(1.0, 2.0, 3.0), out=x),
    "foreach": lambda x: torch._foreach_mul_([x], 2.0),
    "a good scatter": lambda x: x.index_put_((tensor(0),), tensor(5.0)),
    "compiled": lambda x: compile_whole(lambda x: x.mul_(2))(x),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_what_was_changed_after_it_raises_and_what_came_before_does_not(write):
    before, after, expected = (tensor(4.0, 5.0, 6.0) for _ in range(3))
    write(expected)
    expected = expected.tolist()
    write(before)
    fault()
    write(after)
    unrelated = before + 0
    reported()
    assert before.tolist() == unrelated.tolist() == expected
    with pytest.raises(IndexError, match=SPOILED):
        after.tolist()


OVERWRITES = {
    "zero_": lambda x: x.zero_(),
    "fill_": lambda x: x.t().fill_(0),
    "from the host": lambda x: x.copy_(torch.zeros(2, 3)),
    "from the device": lambda x: x.copy_(torch.zeros(3, device=DEVICE)),
    "foreach": lambda x: torch._foreach_zero_([x, x.new_ones(2)]),
}


@pytest.mark.parametrize("overwrite", OVERWRITES.values(), ids=OVERWRITES)
def test_only_overwriting_all_of_a_tensor_mends_it(overwrite):
    x = torch.ones(2, 3, device=DEVICE)
    x.add_(fault())
    reported()
    x[0].zero_()
    x[:, ::2].zero_()
    with pytest.raises(IndexError, match=SPOILED):
        x.tolist()
    overwrite(x)
    assert x.tolist() == [[0] * 3] * 2


def test_a_training_step_with_a_bad_label_cannot_be_saved_and_a_checkpoint_mends_it(tmp_path):
    model, x = torch.nn.Linear(3, 2).to(DEVICE), torch.ones(1, 3, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(label):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), tensor(label))
        loss.backward()
        optimizer.step()
        return loss.item()

    step(0)
    checkpoint = {name: value.cpu() for name, value in model.state_dict().items()}
    expected = step(1)
    with pytest.raises(IndexError):
        step(2)
    with pytest.raises(IndexError, match=SPOILED):
        torch.save(model.state_dict(), tmp_path / "model.pt")
    model.load_state_dict(checkpoint)
    assert step(1) == expected


def test_a_compiled_update_beside_a_bad_index_is_not_kept_silently():
    def step(cache, count, at):
        cache[at] = 1.0
        count += 1

    cache, count = tensor(0.0, 0.0), tensor(0)
    compile_whole(step)(cache, count, tensor(5))
    reported()
    with pytest.raises(IndexError, match=SPOILED):
        count.item()


SCATTERS = {
    "index_add_ of halves": lambda x, at: x.index_add_(0, at, x.new_ones(2)),
    "index_copy_": lambda x, at: x.index_copy_(0, at, x.new_ones(2)),
    "index_fill_": lambda x, at: x.index_fill_(0, at, 1),
    "put_": lambda x, at: x.put_(at, x.new_ones(2)),
    "amax": lambda x, at: x.scatter_reduce_(0, at, x.new_ones(2), "amax"),
    "mean": lambda x, at: x.scatter_reduce_(0, at, x.new_ones(2), "mean", include_self=False),
}


@pytest.mark.parametrize("scatter", SCATTERS.values(), ids=SCATTERS)
def test_an_eager_scatter_skips_only_the_bad_write(scatter):
    x = tensor(-1.0, -2.0, -3.0).half()
    expected = scatter(torch.cat([x.cpu(), x[:1].cpu()]), torch.tensor([1, 3]))[:3]
    scatter(x, tensor(1, 3))
    reported()
    assert torch.equal(x.cpu(), expected)


def test_a_failed_download_leaves_its_destination_alone():
    target = torch.full((5 << 20,), 7.0)
    source = torch.zeros(len(target), device=DEVICE) + fault()
    with pytest.raises(IndexError):
        target.copy_(source)
    assert (target == 7).all()


def test_thousands_of_unresolved_calls_keep_their_order():
    table, good, total = tensor(1.0), tensor(0), tensor(0.0)
    for _ in range(2500):
        total += table[good]
    fault()
    reported()
    assert total.item() == 2500


def test_one_that_nothing_waited_for_is_printed_at_exit():
    script = """
        import gc, torch, torch_webgpu
        gc.unfreeze()  # The whole interpreter is to be torn down.
        torch_webgpu.enable_device()
        torch.ones(2, device="webgpu")[torch.tensor([2], device="webgpu")]
    """
    assert "An index is out of range" in succeeds(script).stderr
