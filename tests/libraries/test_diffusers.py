"""Pipelines, offloading, schedulers and training."""

import pytest
import tiny
import torch
from comparing import DEVICE, assert_near, devices_of, gradients_of, on_gpu

diffusers = pytest.importorskip("diffusers")


def picture(pipeline, device="cpu"):
    generator = torch.Generator(device).manual_seed(0)
    settings = {"num_inference_steps": 2, "guidance_scale": 2.0, "output_type": "np"}
    return torch.tensor(pipeline("a b c", generator=generator, **settings).images)


@pytest.fixture(scope="module")
def expected():
    return picture(tiny.stable_diffusion())


@pytest.mark.slice
def test_text_to_image(expected):
    with on_gpu():
        assert_near(picture(tiny.stable_diffusion().to(DEVICE)), expected)


def test_float16(expected):
    with on_gpu():
        pipeline = tiny.stable_diffusion().to(DEVICE, torch.float16)
        latents = torch.randn(1, 4, 4, 4, generator=torch.Generator().manual_seed(0))
        settings = {"num_inference_steps": 2, "guidance_scale": 2.0, "output_type": "np"}
        actual = pipeline("a b c", latents=latents.half(), **settings).images
    assert_near(actual, expected, torch.float16)


def test_a_generator_of_the_device_repeats_its_picture(expected):
    pipeline = tiny.stable_diffusion().to(DEVICE)
    with on_gpu():
        first, second = picture(pipeline, DEVICE), picture(pipeline, DEVICE)
    assert torch.equal(first, second)
    assert not torch.equal(first, expected)


@pytest.mark.parametrize("device_map", [DEVICE, "balanced"])
def test_a_device_map(tmp_path, expected, device_map):
    tiny.stable_diffusion().save_pretrained(tmp_path)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(tmp_path, device_map=device_map)
    assert devices_of(pipeline.unet) == {DEVICE}
    with on_gpu():
        assert_near(picture(pipeline), expected)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("enable_model_cpu_offload", {}),
        ("enable_sequential_cpu_offload", {}),
        ("enable_group_offload", {"offload_type": "leaf_level"}),
        ("enable_group_offload", {"offload_type": "leaf_level", "use_stream": True}),
    ],
    ids=["model", "sequential", "group", "group-stream"],
)
def test_offloading(expected, method, options):
    pipeline = tiny.stable_diffusion()
    if options:
        options = options | {"onload_device": torch.device(DEVICE)}
    getattr(pipeline, method)(**options)
    with on_gpu(least=500):
        assert_near(picture(pipeline), expected)
    assert DEVICE not in devices_of(pipeline.unet)


@pytest.mark.parametrize(
    "name",
    [
        "DDPM",
        "DPMSolverMultistep",
        "EulerAncestralDiscrete",
        "EulerDiscrete",
        "FlowMatchEulerDiscrete",
        "HeunDiscrete",
        "LCM",
        "LMSDiscrete",
        "PNDM",
        "UniPCMultistep",
    ],
)
def test_schedulers(name):
    def sample(device):
        scheduler = getattr(diffusers, f"{name}Scheduler")()
        scheduler.set_timesteps(5, device=device)
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(1, 4, 4, 4, generator=generator).to(device)
        options = (
            {"generator": generator} if name in ("DDPM", "EulerAncestralDiscrete", "LCM") else {}
        )
        for time in scheduler.timesteps:
            x = scheduler.step(0.5 * x, time, x, **options).prev_sample
        return x

    with on_gpu():
        assert_near(sample(DEVICE), sample("cpu"))


def test_training_with_gradient_checkpointing():
    def gradients(device):
        pipeline = tiny.stable_diffusion().to(device)
        pipeline.unet.train().enable_gradient_checkpointing()
        latents, noise, text = (
            torch.randn(2, 4, 4, 4),
            torch.randn(2, 4, 4, 4),
            torch.randn(2, 3, 64),
        )
        latents, noise, text = (x.to(device) for x in (latents, noise, text))
        times = torch.tensor([10, 500], device=device)
        guess = pipeline.unet(pipeline.scheduler.add_noise(latents, noise, times), times, text)
        torch.nn.functional.mse_loss(guess.sample, noise).backward()
        return gradients_of(pipeline.unet)

    with on_gpu():
        assert_near(gradients(DEVICE), gradients("cpu"))


def test_a_model_in_4_bits(tmp_path):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    tiny.stable_diffusion().unet.save_pretrained(tmp_path)
    nf4 = diffusers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    ours = diffusers.UNet2DConditionModel.from_pretrained(
        tmp_path, quantization_config=nf4, dtype=torch.float32
    )
    theirs = tiny.stable_diffusion().unet
    packed = [name for name, x in ours.named_parameters() if x.dtype == torch.uint8]
    assert packed
    for weight in map(theirs.get_parameter, packed):
        codes = bitsandbytes.functional.quantize_nf4(weight.data)
        weight.data = bitsandbytes.functional.dequantize_nf4(*codes)
    latents, text = torch.randn(2, 4, 4, 4), torch.randn(2, 3, 64)
    with on_gpu(), torch.no_grad():
        actual = ours(latents.to(DEVICE), 10, text.to(DEVICE)).sample
    assert_near(actual, theirs(latents, 10, text).sample)


def test_a_compiled_denoiser(expected):
    pipeline = tiny.stable_diffusion().to(DEVICE)
    with on_gpu() as eager:
        picture(pipeline)
    pipeline.unet = torch.compile(pipeline.unet, mode="reduce-overhead", fullgraph=True)
    with on_gpu() as compiled:
        assert_near(picture(pipeline), expected)
    assert compiled["dispatches"] < eager["dispatches"]
