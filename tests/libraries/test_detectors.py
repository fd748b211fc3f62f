"""torchvision's detectors on the device, with a tiny backbone and random weights."""

import pytest
import torch
from comparing import DEVICE, assert_near, gradients_of, on_gpu
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign

pytestmark = pytest.mark.slow


def shared_options():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU())
    backbone.out_channels = 8
    anchors = AnchorGenerator(((12, 24),), ((0.5, 2.0),))
    return backbone, anchors, {"min_size": 48, "max_size": 64}


def retinanet():
    backbone, anchors, sizes = shared_options()
    model = detection.RetinaNet(
        backbone, 3, anchor_generator=anchors, detections_per_img=9, **sizes
    )
    # Its own initial weights give scores that are all but equal.
    for weight in (each for each in model.head.parameters() if each.dim() == 4):
        nn.init.kaiming_normal_(weight)
    nn.init.zeros_(model.head.classification_head.cls_logits.bias)
    return model


def mask_rcnn():
    backbone, anchors, sizes = shared_options()
    return detection.MaskRCNN(
        backbone,
        rpn_anchor_generator=anchors,
        rpn_post_nms_top_n_test=20,
        rpn_post_nms_top_n_train=20,
        # Then every example is sampled, and no draw decides the loss.
        rpn_batch_size_per_image=4096,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_head=TwoMLPHead(8 * 9, 16),
        box_predictor=FastRCNNPredictor(16, 3),
        box_detections_per_img=4,
        mask_roi_pool=MultiScaleRoIAlign(["0"], 4, 2),
        mask_head=MaskRCNNHeads(8, [8], 1),
        mask_predictor=MaskRCNNPredictor(8, 8, 3),
        **sizes,
    )


def model_and_images(build, device):
    torch.manual_seed(0)
    return build().to(device), [torch.rand(3, 40, 56).to(device)]


@pytest.mark.parametrize("build", [retinanet, mask_rcnn])
def test_detection(build):
    def detect(device):
        model, images = model_and_images(build, device)
        with torch.inference_mode():
            return model.eval()(images)[0]

    expected = detect("cpu")
    assert len(expected["boxes"]) > 1
    with on_gpu():
        assert_near(detect(DEVICE), expected)


@pytest.mark.parametrize("build", [retinanet, mask_rcnn])
def test_training(build):
    def step(device):
        model, images = model_and_images(build, device)
        target = {
            "boxes": torch.tensor([[4.0, 6, 20, 30], [25, 10, 50, 24]]),
            "labels": torch.tensor([1, 2]),
            "masks": (torch.rand(2, 40, 56) < 0.5).byte(),
        }
        losses = model(images, [{name: each.to(device) for name, each in target.items()}])
        sum(losses.values()).backward()
        return losses, gradients_of(model)

    with on_gpu():
        assert_near(step(DEVICE), step("cpu"))
