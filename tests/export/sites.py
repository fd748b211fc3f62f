"""Sites from the export command, and PyTorch's answers for their models."""

import functools
import json
import os
import shutil
from pathlib import Path

import torch
import transformers as hf
from torch.export import Dim

import torch_webgpu
from support.decoders import RECURRENT
from support.saved_models import CHAT_TEMPLATE, VOCABULARY, save_tokenizer, saved_model
from torch_webgpu._commands import export
from torch_webgpu._export import chat_template
from torch_webgpu._export.tasks import site
from torch_webgpu._packed.quantizing import quantized

PRETRAINED = {
    "text-generation": ["HuggingFaceTB/SmolLM2-135M-Instruct", "--quantize", "int4"],
    "embeddings": ["sentence-transformers/all-MiniLM-L6-v2"],
    "image-classification": ["google/vit-base-patch16-224"],
    "speech-to-text": ["openai/whisper-tiny"],
}


def site_of(root, task, is_pretrained=False):
    """The cache would tell a default from the same value when it is passed."""
    return _site_of(root, task, is_pretrained)


@functools.cache
def _site_of(root, task, is_pretrained):
    if task in RECURRENT:
        return Site(root, "text-generation", False, (task, 2))
    return ToySite(root) if task == "toy" else Site(root, task, is_pretrained)


class Site:
    def __init__(self, root, task, is_pretrained, details=()):
        self.name = task if is_pretrained else "-".join(map(str, ["tiny", task, *details]))
        saved = root / "saved" / self.name.removeprefix("tiny-")
        self.source, *self.options = PRETRAINED[task] if is_pretrained else [saved]
        if not is_pretrained:
            saved_model(task, self.source, *details)
        folder = Path(os.environ.get("_TORCH_WEBGPU_SITE_DIR", root)) / self.name
        if not (folder / "model/config.json").exists():
            arguments = [str(self.source), str(folder), *self.options, "--no-check"]
            assert export.main(arguments, "export") == 0
        if folder != root / self.name:
            # The kept model, with today's player and page.
            for part in "shared", task:
                shutil.copytree(root / "web/pages" / part, root / self.name, dirs_exist_ok=True)
            (root / self.name / "torch-webgpu").symlink_to(root / "web")
            (root / self.name / "model").symlink_to(folder / "model")
        self.config = f"/{self.name}/model/config.json"

    @functools.cached_property
    def tokenizer(self):
        return hf.AutoTokenizer.from_pretrained(self.source)

    def _model(self, loader):
        return loader.from_pretrained(self.source, dtype=torch.float32).eval()

    @functools.cached_property
    def _language_model(self):
        model = self._model(hf.AutoModelForCausalLM)
        return quantized(model, "int4") if self.options else model

    def greedy(self, prompt, count):
        """The new tokens, but for a stop token. `prompt` is a text or a chat."""
        if isinstance(prompt, str):
            ids = self.tokenizer(prompt).input_ids
        else:
            ids = self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True).input_ids
        found = self._language_model.generate(
            torch.tensor([ids]), do_sample=False, max_new_tokens=count
        )
        return [
            each for each in found[0, len(ids) :].tolist() if each != self.tokenizer.eos_token_id
        ]

    def text_of(self, tokens):
        return self.tokenizer.backend_tokenizer.decode(tokens)

    @torch.no_grad()
    def embeddings(self, texts):
        model = self._model(hf.AutoModel)
        most = {"truncation": True, "max_length": min(model.config.max_position_embeddings, 256)}
        states = [model(**self.tokenizer(t, return_tensors="pt", **most))[0] for t in texts]
        return torch.nn.functional.normalize(torch.cat([each.mean(1) for each in states]))

    @torch.no_grad()
    def probabilities(self, image):
        """By label, the likeliest first."""
        model = self._model(hf.AutoModelForImageClassification)
        inputs = hf.AutoImageProcessor.from_pretrained(self.source)(image, return_tensors="pt")
        values, numbers = model(**inputs).logits[0].softmax(0).sort(descending=True)
        labels = [model.config.id2label[number] for number in numbers.tolist()]
        return list(zip(labels, values.tolist(), strict=True))

    def transcript(self, samples, **options):
        extractor = hf.AutoFeatureExtractor.from_pretrained(self.source)
        features = extractor(samples.numpy(), sampling_rate=16_000, return_tensors="pt")
        model = self._model(hf.AutoModelForSpeechSeq2Seq)
        if "max_new_tokens" not in options:
            options["max_length"] = model.config.max_target_positions
        # Told neither a task nor a language, transformers leaves out the task's token.
        options["task"] = "transcribe"
        # It would take a tiny model's bytes for timestamps, and decode the window again from there.
        options["force_unique_generate_call"] = True
        return self.text_of(model.generate(features.input_features, **options)[0].tolist())


class Toy(torch.nn.Module):
    """The entry points of a language model in a few small shaders, where a transformer's take a
    software driver a minute to compile. Its next token is a weighted sum of those so far."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(128, dtype=torch.int32))
        self.register_buffer("length", torch.tensor(0, dtype=torch.int32))
        self.register_buffer("token", torch.zeros(1, dtype=torch.int32))

    def prefill(self, tokens, start):
        self.cache.index_copy_(0, torch.arange(tokens.shape[0]) + start, tokens)
        self.length.copy_(start + tokens.shape[0])

    def decode(self):
        self.prefill(self.token, self.length.clone())

    def greedy(self, repetition_penalty):
        weights = (self.length - torch.arange(128, dtype=torch.int32)).clamp(min=0)
        chosen = (self.cache * weights).sum(0, True, dtype=torch.int32) % 256 + VOCABULARY - 256
        self.token.copy_(chosen)
        return {"token": chosen}

    def generate(self, ids, max_new_tokens, **_):
        self.prefill(ids[0].int(), torch.tensor(0))
        for _ in range(max_new_tokens):
            self.greedy(None)
            self.decode()
        return self.cache[None, : self.length]


class ToySite(Site):
    def __init__(self, root):
        self.source, self.config, toy = root / "toy", "/toy/config.json", Toy()
        save_tokenizer(self.source, chat_template=CHAT_TEMPLATE)
        chat_template.write(self.source / "chat_template.json", self.tokenizer)
        torch_webgpu.export(
            {"prefill": toy.prefill, "decode": toy.decode, "greedy": toy.greedy},
            {
                "prefill": (toy.cache[:4].clone(), toy.length.clone()),
                "decode": (),
                "greedy": (torch.ones(()),),
            },
            self.source / "model.json",
            {"prefill": ({0: Dim("tokens", min=1, max=32)}, None)},
            shard_bytes=4096,
        )
        self._language_model = toy
        config = {"version": 1, "task": "text-generation", "model": "model.json", "chat": True}
        config |= {"context": 128, "chunk": 32, "stop_tokens": [2], "sampling": {}}
        config |= site.identities(self.source)
        (self.source / "config.json").write_text(json.dumps(config))
