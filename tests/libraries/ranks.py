"""What each of the processes of `test_distributed.py` does. It saves what it saw in a folder."""

import os
import socket
import sys

import pytest
import torch
import torch.distributed as dist
from comparing import DEVICE, on_gpu, weights_of
from torch.nn.parallel import DistributedDataParallel

import torch_webgpu


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def collectives(device, group=None):
    rank, seen = dist.get_rank(), {}

    def mine(dtype=torch.float32):
        return (torch.arange(4) + 10 * rank).to(device, dtype)

    def blanks(*shape):
        return torch.zeros(shape, device=device)

    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        dist.all_reduce(seen.setdefault(str(dtype), mine(dtype)), group=group)
    dist.all_reduce(seen.setdefault("gaps", mine())[2:], dist.ReduceOp.MAX, group)
    dist.all_reduce(seen.setdefault("mean", mine()), dist.ReduceOp.AVG, group)
    work = dist.all_reduce(mine(), group=group, async_op=True)
    seen["future"] = work.get_future().then(lambda done: done.value()[0] / 2).wait()
    dist.broadcast(seen.setdefault("broadcast", mine()), 1, group)
    dist.all_gather(seen.setdefault("all_gather", [blanks(4), blanks(4)]), mine(), group)
    dist.all_gather_into_tensor(seen.setdefault("into_tensor", blanks(8)), mine(), group)
    dist.reduce_scatter_tensor(seen.setdefault("reduce_scatter", blanks(2)), mine(), group=group)
    dist.all_to_all_single(seen.setdefault("all_to_all", blanks(4)), mine(), group=group)
    dist.gather(mine(), seen.setdefault("gather", [] if rank else [blanks(4), blanks(4)]), 0, group)
    dist.scatter(
        seen.setdefault("scatter", blanks(4)), None if rank else [mine(), -mine()], 0, group
    )
    receiving = dist.irecv(seen.setdefault("irecv", blanks(4)), 1 - rank, group)
    dist.send(mine(), 1 - rank, group)
    receiving.wait()
    sending = dist.isend(mine(), 1 - rank, group)
    assert dist.recv(seen.setdefault("recv", blanks(4)), group=group) == 1 - rank
    sending.wait()
    dist.barrier(group)
    return seen


def train(device, rows=slice(None), wrap=lambda model: model, seed=0):
    batches = torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)]
    model = wrap(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch[rows].to(device)).square().mean().backward()
        optimizer.step()
    return weights_of(model)


def plain_pytorch(folder):
    rank = int(os.environ["LOCAL_RANK"])
    torch.webgpu.set_device(rank)
    dist.init_process_group()
    groups = {"default": None} | {name: dist.new_group(backend=name) for name in ("gloo", DEVICE)}
    seen = {name: collectives(DEVICE, group) for name, group in groups.items()}
    seen["cpu"] = collectives("cpu")
    with pytest.raises(RuntimeError, match=r"cannot carry webgpu tensors.*Fix:"):
        dist.all_reduce(torch.ones(1, device=DEVICE), group=dist.new_group(backend="cuda:gloo"))

    def parallel(**options):
        return lambda model: DistributedDataParallel(model, **options)

    for name, wrap in {
        "plain": parallel(),
        "device_ids": parallel(device_ids=[rank], process_group=groups[DEVICE]),
        "unused": parallel(find_unused_parameters=True),
        "views": parallel(gradient_as_bucket_view=True, static_graph=True),
        "compiled": lambda model: torch.compile(DistributedDataParallel(model)),
    }.items():
        with on_gpu():
            seen[name] = train(f"{DEVICE}:{rank}", slice(rank, None, 2), wrap, seed=rank)
    return seen


def trainer(folder, batch=2, **options):
    from test_trainer import trainer_of, with_lora

    model = with_lora()
    settings = {"per_device_train_batch_size": batch, "optim": "sgd", "learning_rate": 0.1}
    trainer = trainer_of(model, folder, **settings, **options)
    trainer.train()
    return weights_of(model), trainer.evaluate()["eval_loss"]


def lightning(folder, batch=4, **options):
    from test_lightning import fitted

    return weights_of(fitted(folder, batch=batch, **options)[0])


def libraries(folder):
    with on_gpu():
        seen = {"trainer": trainer(folder)}
    with on_gpu():
        seen["lightning"] = lightning(folder, devices=2)
    return seen


if __name__ == "__main__":
    job, folder = sys.argv[1:]
    torch_webgpu.enable_device()
    torch.save(globals()[job](folder), f"{folder}/{os.environ['RANK']}.pt")
    dist.destroy_process_group()
