"""Speech models from raw audio, with their Fourier transforms on the GPU."""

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
