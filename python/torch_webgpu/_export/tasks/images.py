"""Image classification, from the pixels of a canvas to the probability of each label."""

from __future__ import annotations

import math
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.export import Dim

from ..loading import LoadedModel
from ..writing import EntryPoint
from . import hub
from .task import BATCH, Task

#: The values of a byte.
_LEVELS = 256


class Classifier(torch.nn.Module):
    #: The model's channels for black, and what each step of red, green and blue adds to them.
    black: Tensor
    steps: Tensor

    def __init__(self, model: Any, colours: Tensor) -> None:
        """`colours` has the model's channels for black, red, green and blue."""
        super().__init__()
        self.model = model
        self.register_buffer("black", colours[0, :, None, None].clone())
        self.register_buffer("steps", (colours[1:] - colours[0])[..., None, None] / 255)

    def classify(self, pixels: Tensor) -> dict[str, Tensor]:
        values = sum((pixels[:, None, ..., n] * self.steps[n] for n in range(3)), self.black)
        return {"probabilities": probabilities(self.model, values)}


def probabilities(model: Any, values: Tensor) -> Tensor:
    logits: Tensor = model(pixel_values=values.to(model.dtype)).logits.float()
    is_each_alone = model.config.problem_type == "multi_label_classification"
    return logits.sigmoid() if is_each_alone or logits.shape[1] == 1 else logits.softmax(-1)


class ImageClassification(Task):
    name, loader = "image-classification", transformers.AutoModelForImageClassification
    answers = "probabilities"

    def __init__(self, source: str, model: Any, context: int | None) -> None:
        if context is not None:
            raise ValueError("An image classifier reads no tokens. Fix: leave out the context.")
        self._processor = hub.load(transformers.AutoImageProcessor, source)
        # Plain images show what the processor does to a colour, and which size it gives.
        colours = torch.eye(4)[:, 1:] * 255
        plain = [self._values(colour.expand(48, 64 - 4 * n, 3)) for n, colour in enumerate(colours)]
        if len({each.shape for each in plain}) > 1:
            raise self._unsupported()
        self._size = tuple(plain[0].shape[1:])
        self._classifier = Classifier(model, torch.stack(plain).flatten(2).median(2).values)
        self._resize, self._labels = self._resizing(), model.config.id2label
        rows, columns = (torch.linspace(0, 255, size) for size in self._size)
        red, green = torch.meshgrid(rows, columns, indexing="ij")
        self._sample = torch.stack([red, green, 255 - red, green], -1).byte()
        self._unscaled = {"do_resize": False}
        if not hasattr(self._processor, "do_resize"):
            # timm's always scales, which leaves only a plain image as it is.
            self._unscaled = {}
            self._sample[:] = torch.tensor([200, 90, 30, 255])
        with hub.explaining(
            "The model cannot read what its image processor gives",
            "save the processor that it was trained with beside it",
        ):
            count = probabilities(model, plain[0][None]).shape[1]
        if sorted(self._labels) != list(range(count)):
            raise ValueError(
                f"The model has {count} classes, and id2label of its config.json does not name "
                f"just those. Fix: number the labels there from 0 to {count - 1}."
            )

    def entry_points(self) -> dict[str, EntryPoint]:
        example, sizes = torch.stack([self._sample] * 2), ({0: Dim("batch", min=1, max=BATCH)},)
        return {"classify": EntryPoint(self._classifier.classify, (example,), sizes)}

    def config(self) -> dict[str, Any]:
        labels = [self._labels[number] for number in range(len(self._labels))]
        height, width = self._size
        return {
            "batch": BATCH,
            "resize": self._resize,
            "height": height,
            "width": width,
            "labels": labels,
        }

    def answer(self, file: LoadedModel) -> Tensor:
        found: Tensor = file["classify"](self._sample[None])["probabilities"]
        return found

    def reference(self, model: Any) -> Tensor:
        values = self._values(self._sample[..., :3], **self._unscaled)
        return probabilities(model, values[None])

    def _values(self, image: Tensor, **options: Any) -> Tensor:
        """From height × width × RGB to what the model takes."""
        # Only this task needs Pillow, and transformers has said so by now if it is missing.
        from PIL import Image

        picture = Image.fromarray(image.byte().numpy())
        values: Tensor = self._processor(picture, return_tensors="pt", **options).pixel_values[0]
        return values

    def _resizing(self) -> dict[str, int]:
        """Ramps show to which size the processor scales an image before it crops."""
        wide, tall = (
            self._scaled(2 * _LEVELS, 3 * _LEVELS),
            self._scaled(3 * _LEVELS, 2 * _LEVELS),
        )
        height, width = wide
        if not (height > self._size[0] - 1 and width > self._size[1] - 1):
            raise self._unsupported()
        if math.isclose(height, tall[0], rel_tol=0.02):
            return {
                "height": max(round(height), self._size[0]),
                "width": max(round(width), self._size[1]),
            }
        if not math.isclose(width, 1.5 * height, rel_tol=0.05):
            raise self._unsupported()
        return {"shortest_edge": max(round(height), *self._size)}

    def _scaled(self, height: int, width: int) -> list[float]:
        """The height and the width that such an image is scaled to."""
        black, step = self._classifier.black[0], self._classifier.steps[:, 0].sum()
        rows, columns = (torch.arange(size) * _LEVELS // size for size in (height, width))
        sizes = []
        for dim, ramp in enumerate(torch.meshgrid(rows, columns, indexing="ij")):
            levels = (self._values(ramp[..., None].expand(-1, -1, 3))[0] - black) / step
            # A filter bends the ramp at its ends.
            line = levels.mean(1 - dim)[2:-2]
            places = torch.arange(len(line)) - (len(line) - 1) / 2
            sizes.append(float(_LEVELS * places.square().sum() / (places * line).sum()))
        return sizes

    def _unsupported(self) -> NotImplementedError:
        return NotImplementedError(
            f"The model's {type(self._processor).__name__} does not scale and crop to one size. "
            "Fix: give it a size with a height and a width, and save it beside the model."
        )
