"""Two processes under `torchrun`, on loopback, against one process on the whole batch."""

import os
import sys
from pathlib import Path

import pytest
import ranks
import torch
from comparing import DEVICE, assert_near
from torch.utils import _pytree as pytree

from support.helpers import run_python


def torchrun(job, folder):
    finished = run_python(
        *("-m", "torch.distributed.run", "--nproc-per-node=2"),
        *(
            "--master-addr=127.0.0.1",
            f"--master-port={ranks.free_port()}",
            ranks.__file__,
            job,
            str(folder),
        ),
        PYTHONPATH=os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
    )
    assert finished.returncode == 0, finished.stderr
    assert "torch-webgpu leaves" not in finished.stderr
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return torchrun("plain_pytorch", tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("group", ["default", "gloo", DEVICE])
def test_collectives_give_what_they_give_on_the_cpu(seen, group):
    for each in seen:
        assert {x.device.type for x in pytree.tree_leaves(each[group])} == {DEVICE}
        torch.testing.assert_close(each[group], each["cpu"], rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize(
    "way",
    [pytest.param("plain", marks=pytest.mark.slice), "device_ids", "unused", "views", "compiled"],
)
def test_data_parallel_training(seen, way):
    assert torch.equal(seen[0][way], seen[1][way])
    assert_near(seen[0][way], ranks.train("cpu"))


def test_trainer_and_lightning(tmp_path):
    first, second = torchrun("libraries", tmp_path)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert_near(first["trainer"], ranks.trainer(tmp_path, batch=4, use_cpu=True))
    assert_near(first["lightning"], ranks.lightning(tmp_path, batch=8, accelerator="cpu"))
