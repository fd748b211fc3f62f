"""Speech models from raw audio, with their Fourier transforms on the GPU."""

import shutil
import subprocess
import wave

import pytest
import tiny
import torch
import torchaudio
import transformers
from comparing import DEVICE, assert_near, on_gpu


def test_whisper_times_its_words():
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    sound = torch.randn(16000).numpy()

    def transcript(device):
        options = {"return_attention_mask": True, "return_tensors": "pt", "device": device}
        with on_gpu(least=2 * (device == DEVICE)):
            inputs = extractor(sound, sampling_rate=16000, **options).to(device)
        model = tiny.whisper().to(device)
        model.generation_config.alignment_heads = [[0, 0], [0, 1]]
        result = model.generate(**inputs, max_new_tokens=5, return_token_timestamps=True)
        return result["sequences"].tolist(), result["token_timestamps"].tolist()

    with on_gpu():
        tokens, times = transcript(DEVICE)
    assert (tokens, times) == transcript("cpu") and any(times[0])


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng speaks the words")
def test_a_pretrained_whisper_times_spoken_words(tmp_path):
    path = tmp_path / "speech.wav"
    subprocess.run(["espeak-ng", "-s", "130", "-w", path, "Hello, how are you?"], check=True)
    with wave.open(str(path)) as file:
        rate, frames = file.getframerate(), bytearray(file.readframes(file.getnframes()))
    sound = torch.frombuffer(frames, dtype=torch.int16) / 2**15
    sound = torchaudio.functional.resample(sound, rate, 16000).numpy()

    def words(device):
        listen = transformers.pipeline(
            "automatic-speech-recognition", "openai/whisper-tiny", device=device
        )
        options = {"language": "en", "num_beams": 1, "max_new_tokens": 12}
        return listen(sound, return_timestamps="word", generate_kwargs=options)["chunks"]

    expected = words("cpu")
    assert len(expected) == 4
    with on_gpu():
        assert words(DEVICE) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: torchaudio.transforms.MelSpectrogram(n_mels=40),
        lambda: torchaudio.transforms.MFCC(n_mfcc=13, melkwargs={"n_mels": 40}),
        lambda: torchaudio.transforms.Resample(16000, 12000),
    ],
)
def test_torchaudio_transforms(make):
    sound = torch.randn(2, 4000)
    with on_gpu(least=1):
        assert_near(make().to(DEVICE)(sound.to(DEVICE)), make()(sound))
