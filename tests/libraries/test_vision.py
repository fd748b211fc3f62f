"""timm's models and training aids, and torchvision's transforms."""

import pytest
import timm
import timm.data
import timm.optim
import timm.utils
import torch
from comparing import DEVICE, assert_near, gradients_of, on_gpu, weights_of
from torchvision import tv_tensors
from torchvision.transforms import v2

MODELS = {
    "test_resnet": {},
    "test_convnext": {},
    "test_efficientnet": {},
    "test_vit": {"img_size": 32, "depth": 2},
}


def model_and_images(name, device):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=4, **MODELS[name])
    return model.to(device), torch.randn(4, 3, 32, 32).to(device)


@pytest.mark.parametrize(
    "name", [*list(MODELS)[:-1], pytest.param("test_vit", marks=pytest.mark.slice)]
)
def test_timm_classifies(name):
    def logits(device):
        model, images = model_and_images(name, device)
        with torch.inference_mode():
            return model.eval()(images)

    with on_gpu():
        assert_near(logits(DEVICE), logits("cpu"))


@pytest.mark.parametrize("name", ["test_convnext", "test_vit"])
def test_timm_trains_with_gradient_checkpointing(name):
    def step(device):
        model, images = model_and_images(name, device)
        model.set_grad_checkpointing()
        average = timm.utils.ModelEmaV3(model, decay=0.5)
        optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=0.1)
        torch.nn.functional.cross_entropy(model(images), torch.arange(4, device=device)).backward()
        gradients = gradients_of(model)
        optimizer.step()
        average.update(model)
        return gradients, weights_of(model), list(average.module.parameters())

    with on_gpu():
        assert_near(step(DEVICE), step("cpu"))


def test_timms_loader_prefetches_to_the_device():
    class Pictures(list):
        def __getitem__(self, index):
            return self.transform(super().__getitem__(index)), index

    pictures = Pictures(v2.ToPILImage()(torch.rand(3, 10, 12)) for _ in range(4))

    def batches(device):
        options = {"num_workers": 0, "persistent_workers": False, "device": torch.device(device)}
        return list(timm.data.create_loader(pictures, (3, 8, 8), 2, **options))

    with on_gpu(least=2):
        assert_near(batches(DEVICE), batches("cpu"))


TRANSFORMS = {
    "normalize": v2.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4]),
    "resize": v2.Resize(8),
    "bicubic": v2.Resize(8, v2.InterpolationMode.BICUBIC),
    "crop": v2.RandomResizedCrop(8),
    "flip": v2.RandomHorizontalFlip(1.0),
    "pad": v2.Pad(2, padding_mode="reflect"),
    "jitter": v2.ColorJitter(0.3, 0.3, 0.3, 0.1),
    "blur": v2.GaussianBlur(3),
    "affine": v2.RandomAffine(30, (0.1, 0.1), interpolation=v2.InterpolationMode.BILINEAR),
    "perspective": v2.RandomPerspective(p=1.0),
    "erase": v2.RandomErasing(1.0),
    "sharpen": v2.RandomAdjustSharpness(2.0, 1.0),
    "contrast": v2.RandomAutocontrast(1.0),
    "equalize": v2.RandomEqualize(1.0),
    "posterize": v2.RandomPosterize(3, 1.0),
    "gray": v2.Grayscale(),
}


def transformed(transform, device, *inputs):
    torch.manual_seed(0)
    return transform(*(each.to(device) for each in inputs))


@pytest.mark.parametrize(
    "name", [pytest.param("normalize", marks=pytest.mark.slice), *list(TRANSFORMS)[1:]]
)
def test_torchvision_transforms_floats(name):
    image = torch.rand(3, 12, 14)
    with on_gpu(least=1):
        actual = transformed(TRANSFORMS[name], DEVICE, image)
    assert actual.device.type == DEVICE
    assert_near(actual, transformed(TRANSFORMS[name], "cpu", image))


@pytest.mark.parametrize("name", ["crop", "blur", "affine", "equalize", "posterize", "gray"])
def test_torchvision_transforms_bytes(name):
    image = torch.randint(256, (3, 12, 14), dtype=torch.uint8)
    with on_gpu(least=1):
        actual = transformed(TRANSFORMS[name], DEVICE, image)
    # A value near a half may round either way.
    expected = transformed(TRANSFORMS[name], "cpu", image)
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=1)


def test_torchvision_moves_boxes_and_masks_with_their_image():
    image = tv_tensors.Image(torch.rand(3, 12, 14))
    boxes = tv_tensors.BoundingBoxes([[1.0, 2, 8, 9]], format="XYXY", canvas_size=(12, 14))
    mask = tv_tensors.Mask(torch.randint(2, (12, 14), dtype=torch.uint8))
    transform = v2.Compose([TRANSFORMS["crop"], TRANSFORMS["flip"], v2.ClampBoundingBoxes()])
    with on_gpu(least=3):
        actual = transformed(transform, DEVICE, image, boxes, mask)
    assert list(map(type, actual)) == list(map(type, (image, boxes, mask)))
    assert_near(actual, transformed(transform, "cpu", image, boxes, mask))
