"""Lightning's Trainer and Fabric."""

import importlib
import pickle

import lightning
import pytest
import torch
from comparing import DEVICE, assert_near, on_gpu, weights_of
from lightning.pytorch.utilities.seed import isolate_rng

from support.helpers import counted

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def loader(batch=4):
    rows = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
    return torch.utils.data.DataLoader(rows, batch_size=batch)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))


def autoencoder(package):
    class Autoencoder(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.network, self.seen = network(), set()

        def training_step(self, batch):
            guess = self.network(batch)
            self.seen.add((guess.device.type, guess.dtype))
            return torch.nn.functional.mse_loss(guess, batch)

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    return Autoencoder()


def fitted(folder, package=lightning, resume=None, batch=4, **options):
    model = autoencoder(package)
    settings = {"max_epochs": 2, "gradient_clip_val": 1.0, "default_root_dir": folder}
    trainer = package.Trainer(**settings | QUIET | options)
    trainer.fit(model, loader(batch), loader(batch), ckpt_path=resume)
    return model, trainer


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("lightning", {"accelerator": DEVICE}, marks=pytest.mark.slice),
        ("lightning", {"accelerator": "auto"}),
        ("lightning", {"accelerator": "gpu", "devices": [0]}),
        ("pytorch_lightning", {}),
    ],
)
def test_fit_follows_the_cpu(tmp_path, name, options):
    package = importlib.import_module(name)
    with on_gpu():
        ours, trainer = fitted(tmp_path, package, **options)
    with counted() as rise:
        theirs, on_cpu = fitted(tmp_path, package, accelerator="cpu")
    assert rise["dispatches"] == 0
    assert ours.seen == {(DEVICE, torch.float32)}
    assert_near(weights_of(ours), weights_of(theirs))
    assert_near(trainer.callback_metrics["loss"], on_cpu.callback_metrics["loss"])


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("16-mixed", torch.float16), ("bf16-mixed", torch.bfloat16), ("bf16-true", torch.bfloat16)],
)
def test_half_precision(tmp_path, precision, dtype):
    with on_gpu():
        ours, _ = fitted(tmp_path, precision=precision)
    assert ours.seen == {(DEVICE, dtype)}
    assert_near(weights_of(ours), weights_of(fitted(tmp_path, accelerator="cpu")[0]), dtype)


def test_a_checkpoint_resumes_and_loads(tmp_path):
    first, trainer = fitted(tmp_path, max_epochs=1)
    file = trainer.checkpoint_callback.best_model_path
    assert torch.equal(weights_of(type(first).load_from_checkpoint(file)), weights_of(first))
    with on_gpu():
        resumed, _ = fitted(tmp_path, resume=file)
    assert torch.equal(weights_of(resumed), weights_of(fitted(tmp_path)[0]))


@pytest.mark.parametrize("devices", [-2, [1], "first"])
def test_devices_that_cannot_be_had_are_refused(devices):
    with pytest.raises(ValueError, match="Fix:"):
        lightning.Trainer(accelerator=DEVICE, devices=devices, **QUIET)


def test_the_accelerator_can_be_sent_to_a_spawned_process():
    accelerator = lightning.Trainer(**QUIET).accelerator
    assert type(pickle.loads(pickle.dumps(accelerator))) is type(accelerator)


def test_a_sanity_check_leaves_the_random_numbers_alone():
    with isolate_rng():
        inside = torch.rand(4, device=DEVICE)
    assert torch.equal(torch.rand(4, device=DEVICE), inside)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({}, torch.float32), ({"accelerator": DEVICE, "precision": "bf16-mixed"}, torch.bfloat16)],
)
def test_fabric(options, dtype):
    def train(**options):
        fabric, model, seen = lightning.Fabric(**options), network(), set()
        model.register_forward_hook(lambda *call: seen.add(call[-1].dtype))
        model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
        for batch in fabric.setup_dataloaders(loader()):
            optimizer.zero_grad()
            fabric.backward(torch.nn.functional.mse_loss(model(batch), batch))
            optimizer.step()
        return weights_of(model), seen

    with on_gpu():
        weights, seen = train(**options)
    assert seen == {dtype}
    assert_near(weights, train(accelerator="cpu")[0], dtype)
