"""transformers' Trainer, with peft and accelerate."""

import accelerate
import peft
import pytest
import tiny
import torch
import transformers
from comparing import DEVICE, assert_near, devices_of, on_gpu, weights_of

from support.helpers import counted, succeeds


def with_lora(model=None, dropout=0.0, **options):
    model = model or tiny.decoder()
    torch.manual_seed(0)
    config = peft.LoraConfig(
        r=4, lora_dropout=dropout, init_lora_weights=False, task_type="CAUSAL_LM", **options
    )
    return peft.get_peft_model(model, config)


def trainer_of(model, folder, **options):
    settings = {"max_steps": 3, "per_device_train_batch_size": 2, "learning_rate": 1e-3}
    quiet = {"logging_steps": 1, "save_strategy": "no", "report_to": "none", "disable_tqdm": True}
    arguments = transformers.TrainingArguments(folder, **settings | quiet | options)
    rows = tiny.token_rows()
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)


def history(trainer, **options):
    trainer.train(**options)
    steps = [entry for entry in trainer.state.log_history if "loss" in entry]
    return [[step[name] for step in steps] for name in ("loss", "grad_norm")]


def assert_same_history(actual, expected, dtype=torch.float32):
    assert_near(*(list(map(torch.tensor, each)) for each in (actual, expected)), dtype)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        pytest.param({}, torch.float32, marks=pytest.mark.slice, id="fp32"),
        pytest.param({"fp16": True}, torch.float16, id="fp16"),
        pytest.param({"bf16": True}, torch.bfloat16, id="bf16"),
    ],
)
def test_lora_follows_the_cpu(tmp_path, options, dtype):
    expected = history(trainer_of(with_lora(), tmp_path, use_cpu=True))
    model, seen = with_lora(), set()
    model.get_output_embeddings().register_forward_hook(lambda *call: seen.add(call[-1].dtype))
    trainer = trainer_of(model, tmp_path, **options)
    if dtype == torch.float16:
        # The first steps would overflow, and be skipped, while the scale comes down.
        scaler = trainer.accelerator.scaler
        scaler.load_state_dict(scaler.state_dict() | {"scale": 256.0})
    with on_gpu():
        assert_same_history(history(trainer), expected, dtype)
    assert (devices_of(model), seen) == ({DEVICE}, {dtype})


def test_torch_compile(tmp_path):
    expected = history(trainer_of(with_lora(), tmp_path, use_cpu=True))
    with on_gpu() as eager:
        history(trainer_of(with_lora(), tmp_path))
    with on_gpu() as compiled:
        actual = history(trainer_of(with_lora(), tmp_path, torch_compile=True))
    assert_same_history(actual, expected)
    assert compiled["dispatches"] < 0.75 * eager["dispatches"]


def test_use_cpu_leaves_the_gpu_alone(tmp_path):
    model = with_lora()
    before = weights_of(model)
    with counted() as rise:
        trainer_of(model, tmp_path, use_cpu=True).train()
    assert (rise["dispatches"], devices_of(model)) == (0, {"cpu"})
    assert not torch.equal(weights_of(model), before)


def test_resuming_with_dropout_equals_an_unbroken_run(tmp_path):
    options = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    unbroken, resumed = with_lora(dropout=0.5), with_lora(dropout=0.5)
    trainer_of(unbroken, tmp_path, **options).train()
    with on_gpu():
        trainer_of(resumed, tmp_path, **options).train(str(tmp_path / "checkpoint-2"))
    assert torch.equal(weights_of(resumed), weights_of(unbroken))


def test_full_training_with_evaluation_accumulation_and_checkpointing(tmp_path):
    def run(**options):
        trainer = trainer_of(
            tiny.decoder(),
            tmp_path,
            gradient_accumulation_steps=2,
            gradient_checkpointing=True,
            eval_strategy="epoch",
            save_strategy="epoch",
            load_best_model_at_end=True,
            **options,
        )
        return history(trainer), trainer.evaluate()["eval_loss"]

    with on_gpu():
        steps, loss = run()
    expected = run(use_cpu=True)
    assert_same_history(steps, expected[0])
    assert_near(loss, expected[1])


def test_lora_on_nf4_weights(tmp_path):
    pytest.importorskip("bitsandbytes")
    folder = tiny.saved(tiny.decoder(), tmp_path / "base")
    nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")

    def run(place):
        base = transformers.AutoModelForCausalLM.from_pretrained(
            folder, quantization_config=nf4, device_map=place
        )
        model = with_lora(peft.prepare_model_for_kbit_training(base))
        return history(trainer_of(model, tmp_path, use_cpu=place == "cpu"))

    with on_gpu():
        assert_same_history(run(DEVICE), run("cpu"))


def test_an_8_bit_optimizer(tmp_path):
    pytest.importorskip("bitsandbytes")

    def run(**options):
        trainer = trainer_of(tiny.decoder(), tmp_path, optim="paged_adamw_8bit", **options)
        steps = history(trainer)
        states = [state["state1"] for state in trainer.optimizer.state.values()]
        assert torch.uint8 in {state.dtype for state in states}
        return steps

    # A moment keeps 8 bits, as a bfloat16 does, and the CPU rounds it by a coarser table.
    with on_gpu():
        assert_same_history(run(), run(use_cpu=True), torch.bfloat16)


@pytest.mark.slice
@pytest.mark.parametrize("use_dora", [False, True])
def test_an_adapter_is_saved_loaded_and_merged(tmp_path, use_dora):
    model = with_lora(use_dora=use_dora)
    expected = model(tiny.PROMPT).logits
    model.to(DEVICE).save_pretrained(tmp_path)
    with on_gpu():
        loaded = peft.PeftModel.from_pretrained(tiny.decoder().to(DEVICE), tmp_path)
        assert_near(loaded(tiny.PROMPT.to(DEVICE)).logits, expected)
        assert_near(loaded.merge_and_unload()(tiny.PROMPT.to(DEVICE)).logits, expected)


def prepared(accelerator, dropout=0.0):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(4, 8), torch.nn.Dropout(dropout), torch.nn.Linear(8, 1)]
    model = torch.nn.Sequential(*layers)
    loader = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4)
    return accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1, 0.9), loader)


def epoch(accelerator, model, optimizer, loader):
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward(model(batch).square().mean())
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return weights_of(model)


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [
        pytest.param("no", torch.float32, marks=pytest.mark.slice),
        ("fp16", torch.float16),
        ("bf16", torch.bfloat16),
    ],
)
def test_a_loop_of_accelerate(precision, dtype):
    on_cpu = accelerate.Accelerator(cpu=True)
    expected = epoch(on_cpu, *prepared(on_cpu))
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    scaling = accelerate.utils.GradScalerKwargs(init_scale=256)
    accelerator = accelerate.Accelerator(mixed_precision=precision, kwargs_handlers=[scaling])
    with on_gpu():
        assert_near(epoch(accelerator, *prepared(accelerator)), expected, dtype)


def test_accelerate_restores_the_random_state(tmp_path):
    accelerator = accelerate.Accelerator()
    parts = prepared(accelerator, dropout=0.5)
    epoch(accelerator, *parts)
    accelerator.save_state(tmp_path)
    unbroken = epoch(accelerator, *parts)
    accelerator.load_state(tmp_path)
    with on_gpu():
        assert torch.equal(epoch(accelerator, *parts), unbroken)


def test_accelerate_finds_a_batch_that_fits():
    succeeds(
        """
        import accelerate, torch, torch_webgpu

        @accelerate.find_executable_batch_size(starting_batch_size=10)
        def attempt(megabytes):
            return torch.ones(megabytes << 18, device="webgpu")[-1].item() * megabytes

        torch_webgpu.enable_device()
        assert 4 <= attempt() <= 8
        """,
        TORCH_WEBGPU_MEMORY_LIMIT="8MiB",
    )
