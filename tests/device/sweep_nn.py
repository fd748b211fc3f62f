"""Runs PyTorch's databases of modules and of optimizers on the device, against the CPU."""

import copy
import functools
import random
import sys
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import torch
from torch import nn

import torch_webgpu
from support import judging, sweeping
from support.judging import duplicated, named, tensors_in

#: A module chains a few sums of up to a few hundred terms, in another order than the CPU.
_TOLERANCE = 800 * torch.finfo(torch.float32).eps
#: The ways to run a module, and an optimizer's implementations.
MODULE_MODES, OPTIMIZER_MODES = ("train", "eval"), ("for-loop", "foreach", "fused", "sparse")


@functools.cache
def cases():
    """From a name and a mode to the database's entry."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_modules import module_db
        from torch.testing._internal.common_optimizers import optim_db

    found = {(each.name, mode): each for each in module_db for mode in MODULE_MODES}
    for each in optim_db:
        modes = {*each.supported_impls, "for-loop"} if not each.only_supports_sparse_grads else ()
        modes = {*modes, "sparse"} if each.supports_sparse else modes
        found |= {(each.name, mode): each for mode in OPTIMIZER_MODES if mode in modes}
    return found


def judge(name, mode, samples, seed):
    torch_webgpu.enable_device()
    torch.manual_seed(seed)
    jobs = list(
        enumerate((_modules if mode in MODULE_MODES else _steps)(cases()[name, mode], mode))
    )
    random.Random(f"{name} {mode} {seed}").shuffle(jobs)
    findings = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number, job in jobs:
            if len(findings) < samples and (finding := judging.against_cpu(job, _TOLERANCE)):
                findings.append((finding[0], finding[1] and f"sample {number}: {finding[1]}"))
    return sweeping.worst(findings)


def _modules(info, mode):
    is_training = mode == "train"
    options = {"dtype": torch.float32, "requires_grad": is_training, "training": is_training}
    for sample in info.module_inputs_func(info, device="cpu", **options):
        if (given := sample.forward_input) is None:
            continue
        made = sample.constructor_input
        module = info.module_cls(*made.args, **made.kwargs).float().train(is_training)
        if info.is_lazy:
            module(*given.args, **given.kwargs)  # It draws its weights in its first call.
        yield functools.partial(_run_module, module, (given.args, given.kwargs))


def _run_module(module, given, device):
    module, (args, kwargs) = copy.deepcopy(module).to(device), duplicated(given, device)
    with torch.set_grad_enabled(module.training):
        results = module(*args, **kwargs)
    gradients = judging.gradients(results, [*tensors_in((args, kwargs)), *module.parameters()])
    return named("result", results) | named("gradient", gradients) | dict(module.named_buffers())


def _steps(info, mode):
    flags = {flag: flag == mode for flag in ("foreach", "fused") if flag in info.supported_impls}
    weights = [torch.randn(shape) for shape in [(5, 3), (2, 4), (4, 4)]]
    for sample in info.optim_inputs_func(device="cpu"):
        options = sample.kwargs | flags
        yield functools.partial(_run_steps, info.optim_cls, options, weights, mode == "sparse")


def _run_steps(kind, options, weights, is_sparse, device):
    """A few steps down a bowl. Where gradients are sparse, a step sees some rows, and one twice."""
    weights = [nn.Parameter(each.to(device, copy=True)) for each in weights]
    optimizer = kind(weights, **copy.deepcopy(options))

    def loss_of(step):
        optimizer.zero_grad()
        rows = torch.tensor([step % 2, 1, 1], device=device)
        seen = [nn.functional.embedding(rows, x, sparse=True) if is_sparse else x for x in weights]
        loss = sum((x - n).square().sum() for n, x in enumerate(seen))
        loss.backward()
        return loss

    for step in range(3):
        optimizer.step(functools.partial(loss_of, step))
    # The steps of L-BFGS near the bottom are differences of almost equal numbers.
    states = [] if kind is torch.optim.LBFGS else list(optimizer.state.values())
    return named("weight", weights) | named("state", tensors_in(states))


if __name__ == "__main__":
    parser = sweeping.parser_for(__doc__, MODULE_MODES + OPTIMIZER_MODES)
    sweeping.warm_up()
    sys.exit(sweeping.run(parser, parser.parse_args(), list(cases()), judge))
