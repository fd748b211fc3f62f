"""PyTorch's `flex_attention`, whose earlier releases take only the devices that they list."""

from typing import Any

from .._torch.layout import DEVICE_TYPE
from .patching import around


@around(
    "torch.nn.attention.flex_attention",
    "_validate_device",
    expects="device type",
    unless="_get_privateuse1_backend_name",
)
def _accept_device(validate: Any, query: Any, *others: Any) -> None:
    if query.device.type != DEVICE_TYPE:
        validate(query, *others)
