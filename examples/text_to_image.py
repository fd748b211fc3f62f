"""Paints a picture from a prompt, with SD-Turbo and diffusers."""

import argparse

import torch
from diffusers import DiffusionPipeline

import torch_webgpu

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="a lighthouse at dusk, oil painting")
parser.add_argument("--model", default="stabilityai/sd-turbo")
parser.add_argument("--steps", type=int, default=1)
parser.add_argument("--guidance", type=float, default=0.0, help="about 7 for models but Turbo")
parser.add_argument("--output", default="picture.png")
args = parser.parse_args()

torch_webgpu.enable_device()
pipeline = DiffusionPipeline.from_pretrained(args.model, dtype=torch.float16).to("webgpu")
result = pipeline(args.prompt, num_inference_steps=args.steps, guidance_scale=args.guidance)
result.images[0].save(args.output)
print(f"Painted {args.output} on {torch.webgpu.get_device_name()}")
