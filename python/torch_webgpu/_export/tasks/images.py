"""Image classification, from the pixels of a canvas to the probability of each label."""

from __future__ import annotations

from typing import Any

import torch
import transformers
from torch import Tensor
from torch.export import Dim

from ..loading import LoadedModel
from ..writing import EntryPoint
from .task import BATCH, Task

#: From this size on, processors that have a `crop_pct` stretch an image, and cut nothing off.
_UNCROPPED = 384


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
        self._processor = transformers.AutoImageProcessor.from_pretrained(source)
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
        values = self._values(self._sample[..., :3], do_resize=False)
        return probabilities(model, values[None])

    def _values(self, image: Tensor, **options: Any) -> Tensor:
        """From height × width × RGB to what the model takes."""
        options |= {"return_tensors": "pt", "input_data_format": "channels_last"}
        values: Tensor = self._processor(image.byte().numpy(), **options).pixel_values[0]
        return values

    def _resizing(self) -> dict[str, int]:
        size = {k: v for k, v in dict(getattr(self._processor, "size", None) or {}).items() if v}
        if size.keys() == {"height", "width"}:
            return size
        if size.keys() != {"shortest_edge"}:
            raise self._unsupported()
        edge, share = size["shortest_edge"], getattr(self._processor, "crop_pct", None)
        if share and edge >= _UNCROPPED:
            return {"height": edge, "width": edge}
        return {"shortest_edge": int(edge / (share or 1))}

    def _unsupported(self) -> NotImplementedError:
        return NotImplementedError(
            f"The model's {type(self._processor).__name__} does not scale and crop to one size. "
            "Fix: give it a size with a height and a width, and save it beside the model."
        )
