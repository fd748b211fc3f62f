"""Tiny models with random weights for each task of a site, as `save_pretrained` writes them."""

import json

import pytest
import tokenizers
import torch
import transformers as hf

from support.decoders import tiny_decoder

CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant: {% endif %}"
)
_SPECIAL = ["<pad>", "<s>", "</s>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
VOCABULARY = len(_SPECIAL) + 256
_SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}


def save_tokenizer(folder, **settings):
    """It has a token for each byte."""
    level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {piece: n for n, piece in enumerate(_SPECIAL + sorted(level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    named = dict(zip(["pad_token", "bos_token", "eos_token"], _SPECIAL, strict=False))
    fast = hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named, **settings)
    fast.save_pretrained(folder)


def _text_generation(folder, kind="llama", layers=1):
    save_tokenizer(folder, chat_template=CHAT_TEMPLATE)
    sizes = {"vocab_size": VOCABULARY, "intermediate_size": 64, "max_position_embeddings": 320}
    return tiny_decoder(kind, layers, **sizes)


def _embeddings(folder):
    save_tokenizer(folder)
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(modules.items())
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    pooling = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    sizes = {"vocab_size": VOCABULARY, "max_position_embeddings": 128, "initializer_range": 0.3}
    return hf.BertModel(hf.BertConfig(num_hidden_layers=1, **_SIZES, **sizes))


def sentence_model(folder, kind, mode):
    """It has two Dense modules, and sentence-transformers saves it to `folder`/model."""
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    own = {
        "gemma3_text": {"use_bidirectional_attention": True, "num_key_value_heads": 2},
        **{name: {"d_kv": 16, "d_ff": 32} for name in ("t5", "umt5")},
    }
    sizes = _SIZES | {"vocab_size": VOCABULARY, "num_hidden_layers": 1} | own.get(kind, {})
    loader = hf.AutoModelForTextEncoding if "t5" in kind else hf.AutoModel
    torch.manual_seed(0)
    loader.from_config(hf.AutoConfig.for_model(kind, **sizes)).save_pretrained(folder / "encoder")
    save_tokenizer(folder / "encoder")
    steps = [
        modules.Transformer(str(folder / "encoder"), max_seq_length=64),
        modules.Pooling(32, mode),
        modules.Dense(32, 40),
        modules.Dense(40, 12, bias=False, activation_function=torch.nn.Identity()),
        modules.Normalize(),
    ]
    model = library.SentenceTransformer(modules=steps, device="cpu")
    # Older models have pickles.
    model.save(str(folder / "model"), create_model_card=False, safe_serialization=kind != "t5")
    return model


def _image_classification(folder):
    colours = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    hf.ViTImageProcessor(size={"height": 16, "width": 16}, **colours).save_pretrained(folder)
    labels = dict(enumerate(["cat", "dog", "<b>bird</b>", "fish", "frog", "ant"]))
    sizes = {"image_size": 16, "patch_size": 8, "id2label": labels, "initializer_range": 0.2}
    return hf.ViTForImageClassification(hf.ViTConfig(num_hidden_layers=1, **_SIZES, **sizes))


def _speech_to_text(folder):
    save_tokenizer(folder)
    hf.WhisperFeatureExtractor(feature_size=8, chunk_length=1).save_pretrained(folder)
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
    }
    sizes |= {"vocab_size": VOCABULARY, "num_mel_bins": 8, "d_model": 32, "init_std": 0.3}
    sizes |= {"max_source_positions": 50, "max_target_positions": 24}
    config = hf.WhisperConfig(**sizes, **tokens, begin_suppress_tokens=None)
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        **tokens,
        is_multilingual=True,
        lang_to_id={"<|en|>": 3, "<|de|>": 4},
        task_to_id={"transcribe": 5},
        no_timestamps_token_id=6,
        suppress_tokens=[0, 1, 5, 6],
        begin_suppress_tokens=[2],
    )
    return model


BUILDERS = {
    "text-generation": _text_generation,
    "embeddings": _embeddings,
    "image-classification": _image_classification,
    "speech-to-text": _speech_to_text,
}


def saved_model(task, folder, *details):
    """Fills a new folder, and returns the model."""
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    model = BUILDERS[task](folder, *details).eval()
    model.save_pretrained(folder)
    return model
