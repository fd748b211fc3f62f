"""The code of the guides and examples runs, where folders of tiny models have the Hub's names."""

import importlib.util
import runpy
import shutil
import sys
import wave

import pytest
import ranks
import tiny
import torch
import transformers
from comparing import on_gpu
from PIL import Image

from support.manual import GUIDES, ROOT, code_blocks

needs_diffusers = pytest.mark.skipif(not importlib.util.find_spec("diffusers"), reason="diffusers")
BLOCKS = [
    pytest.param(block, id=page, marks=[needs_diffusers] if "diffusers" in page else [])
    for page in GUIDES
    for block in code_blocks(page, "python")
]


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    classifier = tiny.encoder(transformers.AutoModelForSequenceClassification)
    tiny.saved(classifier, folder / "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    tiny.saved(tiny.decoder(), folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
    tiny.saved(tiny.encoder(), folder / "sentence-transformers/all-MiniLM-L6-v2")
    if importlib.util.find_spec("diffusers"):
        tiny.stable_diffusion().save_pretrained(folder / "stabilityai/sd-turbo")
    return folder


@pytest.fixture
def example(hub, monkeypatch):
    def run(name, *arguments):
        monkeypatch.chdir(hub)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        with on_gpu():
            return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    return run


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_of_a_guide(hub, monkeypatch, block):
    monkeypatch.chdir(hub)
    if "init_process_group" in block:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": ranks.free_port()}
        for name, value in (place | {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1}).items():
            monkeypatch.setenv(name, str(value))
    with on_gpu(least=5):
        exec(block, {"__name__": __name__})


@needs_diffusers
def test_text_to_image(example, hub):
    example("text_to_image.py")
    with Image.open(hub / "picture.png") as picture:
        assert len(picture.getcolors()) > 8


def test_lora(example, hub):
    model = example("lora.py", "--steps", "2")["model"]
    assert (hub / "adapter/adapter_model.safetensors").is_file()
    # These start at zero.
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="transformers reads sound with ffmpeg")
def test_speech_to_text(example, hub, capsys):
    model = tiny.whisper()
    model.generation_config.max_length = 8
    model.generation_config.no_timestamps_token_id = 19
    model.generation_config._from_model_config = False
    model.save_pretrained(hub / "whisper")
    vocabulary = {word: number for number, word in enumerate(tiny.WORDS[:19])}
    tokenizer = transformers.WhisperTokenizer(
        vocabulary,
        [],
        unk_token="[UNK]",
        bos_token="[CLS]",
        eos_token="[SEP]",
        additional_special_tokens=["<|notimestamps|>"],
    )
    tokenizer.save_pretrained(hub / "whisper")
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    extractor.save_pretrained(hub / "whisper")
    with wave.open(str(hub / "noise.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(torch.randint(-9999, 9999, (8000,), dtype=torch.int16).numpy().tobytes())

    example("speech_to_text.py", "noise.wav", "--model", "whisper")
    on_cpu = transformers.pipeline("automatic-speech-recognition", "whisper", device="cpu")
    printed = capsys.readouterr().out.strip()
    assert printed == on_cpu("noise.wav", return_timestamps=True)["text"].strip() != ""
