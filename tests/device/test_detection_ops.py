"""torchvision's own ops, compiled and on the device, with their gradients."""

import pytest
import torch
from torchvision import ops

from support.helpers import check, check_exact, compile_whole, counted
from support.on_device import DEVICE, assert_same, check_on_device

pytestmark = pytest.mark.sweep(0)


def boxes_in(side, count):
    corners = torch.rand(count, 2) * side
    return torch.cat([corners, corners + torch.rand(count, 2) * side / 2], 1)


def regions():
    """Some leave the image, and one is empty."""
    boxes = torch.cat([boxes_in(24, 6) - 4, torch.tensor([[3.0, 3, 3, 3], [40, 40, 50, 50]])])
    return torch.cat([torch.arange(8.0)[:, None] % 2, boxes], 1)


def check_with_gradients(fn, inputs, *others, terms):
    def with_gradients(fn):
        def run(*args):
            leaves = [each.detach().requires_grad_() for each in args[: len(inputs)]]
            result = fn(*leaves, *args[len(inputs) :])
            return result, torch.autograd.grad(result.sin().sum(), leaves)

        return run

    expected = with_gradients(fn)(*inputs, *others)
    with counted() as rise:
        actual = with_gradients(compile_whole(fn))(*inputs, *others)
    assert rise["dispatches"] > 0
    assert_same(torch.utils._pytree.tree_map(lambda x: x.to(DEVICE), actual), expected, terms=terms)
    check_on_device(with_gradients(fn), *inputs, *others, terms=terms)


@pytest.mark.parametrize("count", [0, 1, 24, pytest.param(70, marks=pytest.mark.slice), 1500])
def test_nms(count):
    boxes, scores = boxes_in(100, count).round(), torch.randint(40, (count,)).float()
    check_exact(lambda *each: ops.nms(*each, 0.3), boxes, scores, dispatches=count > 0)


def test_nms_on_the_device():
    for count in (0, 50, 25, 300):
        boxes, scores = boxes_in(100, count).round(), torch.rand(count)
        check_on_device(
            lambda *each: ops.batched_nms(*each, 0.5), boxes, scores, torch.arange(count) % 3
        )


def test_a_suppressed_box_suppresses_nothing_and_a_threshold_is_a_float64():
    chain = torch.arange(60.0)[:, None] * torch.tensor([7, 0, 7, 0]) + torch.tensor([0, 0, 13, 1])
    kept = ops.nms(chain.to(DEVICE), -torch.arange(60.0, device=DEVICE), 0.3)
    assert (
        kept.tolist() == ops.nms(chain, -torch.arange(60.0), 0.3).tolist() == list(range(0, 60, 2))
    )


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True), (0, False)])
def test_roi_align(ratio, aligned):
    def fn(x, rois):
        return ops.roi_align(x, rois, (3, 2), 0.5, ratio, aligned)

    # A place is rounded at the size of the image.
    check_with_gradients(fn, [torch.randn(2, 3, 9, 11)], regions(), terms=16 * 11**2)


def test_roi_pool():
    x = torch.randint(9, (2, 3, 9, 11)).float()
    check_with_gradients(lambda *each: ops.roi_pool(*each, (3, 2), 0.5), [x], regions(), terms=24)


def test_no_regions():
    x, none = torch.randn(1, 2, 4, 4), torch.zeros(0, 5)
    check_on_device(lambda *each: (ops.roi_align(*each, 2), ops.roi_pool(*each, 2)), x, none)


@pytest.mark.parametrize("has_mask", [True, False])
def test_deform_conv2d(has_mask):
    def fn(x, offset, weight, bias, mask=None):
        return ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    shapes = (2, 6, 7, 6), (2, 36, 4, 4), (4, 3, 3, 2), (4,), (2, 18, 4, 4)
    check_with_gradients(fn, list(map(torch.randn, shapes[: 4 + has_mask])), terms=32 * 18 * 7)


def test_one_program_serves_all_sizes():
    x, offset, weight = torch.randn(2, 4, 7, 6), torch.randn(2, 18, 5, 4), torch.randn(3, 4, 3, 3)
    check(ops.deform_conv2d, x, offset, weight, dynamic=True, terms=36 * 7)


def test_bad_arguments():
    x, offset, weight = (
        torch.ones(*each, device=DEVICE) for each in [(1, 2, 5, 5), (1, 18, 3, 3), (2, 2, 3, 3)]
    )
    ops.deform_conv2d(x, offset, weight)
    with pytest.raises(RuntimeError, match=r"offset of shape.*Fix:"):
        ops.deform_conv2d(x, offset[..., :2].contiguous(), weight)
    with pytest.raises(RuntimeError, match="Fix:"):
        ops.nms(x[0, 0, :, :4].long(), x[0, 0, 0].long(), 0.5)
    with pytest.raises(IndexError):
        ops.roi_align(x, x[0, 0] * 3, 2, sampling_ratio=2).cpu()


def test_autocast_pools_half_images_at_float32_regions():
    x, rois = torch.randn(2, 3, 9, 11).half(), regions()
    with torch.autocast(DEVICE, torch.float16):
        pooled = ops.roi_align(x.to(DEVICE), rois.to(DEVICE), 2, 0.5, 2)
    assert_same(pooled, ops.roi_align(x.float(), rois, 2, 0.5, 2).half(), terms=16)
