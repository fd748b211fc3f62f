"""Writes down what a recording says, with Whisper. transformers reads the file with ffmpeg."""

import argparse

from transformers import pipeline

import torch_webgpu

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("recording", help="a sound file")
parser.add_argument("--model", default="openai/whisper-tiny")
args = parser.parse_args()

torch_webgpu.enable_device()
transcribe = pipeline("automatic-speech-recognition", args.model, device="webgpu")
# With timestamps, Whisper can go on past its first 30 seconds.
print(transcribe(args.recording, return_timestamps=True)["text"].strip())
