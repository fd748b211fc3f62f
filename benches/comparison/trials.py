"""How each kind of case runs on a PyTorch device, and what its result must be."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from .cases import Case, Kind
from .models import Workload
from .results import Measurement
from .timing import host_seconds, wall_seconds

Outputs = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Prepared:
    """`run` gives the results as CPU tensors, to be checked before `measure` is called."""

    run: Callable[[], Outputs]
    measure: Callable[[], Measurement]


class Device(Protocol):
    """A peer whose tensors live on a PyTorch device."""

    device: str

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]: ...
    def synchronize(self) -> None: ...
    def generation_options(self, model: Any, length: int) -> dict[str, Any]: ...
    def measure(self, call: Callable[[], object], case: Case) -> Measurement: ...


def moved(workload: Workload, device: str, dtype: torch.dtype) -> Workload:
    """A copy, since the original is the reference, and that of other cases too."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype if tensor.is_floating_point() else tensor.dtype).to(device)

    function, inputs = workload
    if isinstance(function, torch.nn.Module):
        function = deepcopy(function)
        # Only what a checkpoint holds: loading one leaves the rotary frequencies in float32.
        for tensor in function.state_dict(keep_vars=True).values():
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(dtype)
        function.to(device)
    return function, tuple(map(move, inputs))


def by_the_clock(run: Callable[[], torch.Tensor]) -> Prepared:
    return Prepared(lambda: (run(),), lambda: Measurement(wall_seconds(run)))


def inference(peer: Device, case: Case, workload: Workload) -> Prepared:
    function, inputs = workload
    compiled = peer.compile(function)
    return Prepared(
        lambda: (compiled(*inputs).cpu(),), lambda: peer.measure(lambda: compiled(*inputs), case)
    )


def first_call(peer: Device, case: Case, workload: Workload) -> Prepared:
    """There is only one, so it is timed now, and reported if its result proves right."""
    function, inputs = workload
    peer.synchronize()
    start = time.perf_counter()
    result = peer.compile(function)(*inputs)
    peer.synchronize()
    seconds = time.perf_counter() - start
    return Prepared(lambda: (result.cpu(),), lambda: Measurement(seconds))


def eager_op(peer: Device, case: Case, workload: Workload) -> Prepared:
    function, inputs = workload
    return Prepared(
        lambda: (function(*inputs).cpu(),),
        lambda: Measurement(host_seconds(function, inputs, peer.synchronize)),
    )


def generation(peer: Device, case: Case, workload: Workload) -> Prepared:
    model, (prompt,) = workload
    options = {
        "attention_mask": torch.ones_like(prompt),
        "do_sample": False,
        "min_new_tokens": case.new_tokens,
        "max_new_tokens": case.new_tokens,
        "pad_token_id": 0,
        **peer.generation_options(model, prompt.shape[1] + case.new_tokens),
    }
    caches = [value for value in options.values() if hasattr(value, "reset")]

    def generate(**more: int) -> Any:
        for cache in caches:
            cache.reset()
        return model.generate(prompt, **options | more)

    def run() -> Outputs:
        # The first call warms up. Only later ones replay what it recorded.
        generate()
        result = generate(output_logits=True, return_dict_in_generate=True)
        return result.sequences.cpu(), torch.stack([each.cpu() for each in result.logits], 1)

    return Prepared(run, lambda: peer.measure(generate, case))


def training(peer: Device, case: Case, workload: Workload) -> Prepared:
    model, inputs = workload
    step = TrainingStep(model, peer.compile(model), inputs)
    return Prepared(step.outputs, lambda: peer.measure(step, case))


class TrainingStep:
    """Forward, backward and an eager AdamW update with its default implementation."""

    def __init__(
        self, model: Any, loss: Callable[..., torch.Tensor], inputs: Outputs, max_norm: float = 0
    ) -> None:
        self.max_norm = max_norm
        self.weights, self.loss, self.inputs = list(model.parameters()), loss, inputs
        self.optimizer = torch.optim.AdamW(self.weights, lr=1e-4)

    @torch.enable_grad()
    def __call__(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(*self.inputs)
        loss.backward()
        if self.max_norm:
            torch.nn.utils.clip_grad_norm_(self.weights, self.max_norm)
        self.optimizer.step()
        return loss.detach()

    def outputs(self) -> Outputs:
        """The first loss and gradients, and the second loss, which shows the update."""
        first = self().cpu()
        gradients = torch.cat([weight.grad.cpu().flatten() for weight in self.weights])
        return first, gradients, self().cpu()


TRIALS = {
    Kind.MODEL: inference,
    Kind.FIRST_CALL: first_call,
    Kind.EAGER_OP: eager_op,
    Kind.GENERATION: generation,
    Kind.TRAINING: training,
}


def expected(case: Case, workload: Workload, actual: Outputs) -> Outputs:
    """The results of eager PyTorch on the CPU, in float32."""
    function, inputs = workload
    if case.kind is Kind.TRAINING:
        model = deepcopy(function)
        return TrainingStep(model, model, inputs).outputs()
    if case.kind is Kind.GENERATION:
        # With random weights a rounding can change a token, so the reference follows the peer's.
        (prompt,), (sequences, logits) = inputs, actual
        reference = function(sequences[:, :-1], logits_to_keep=case.new_tokens, use_cache=False)
        return torch.cat([prompt, logits.argmax(-1)], 1), reference.logits
    return (function(*inputs),)
