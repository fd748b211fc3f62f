"""What the export command makes of a model's own files, before it compiles anything."""

import json
import shutil

import pytest
import torch
import transformers as hf
from PIL import Image

from support.decoders import tiny_multimodal
from support.helpers import assert_close
from support.saved_models import BUILDERS, VOCABULARY, saved_model, sentence_model
from torch_webgpu._commands import export
from torch_webgpu._export.tasks import choosing, site, tokenizer

pytestmark = pytest.mark.no_gpu

TEXT, EMBEDDINGS, IMAGES, SPEECH = BUILDERS
CONFIG, GENERATION, PROCESSOR = "config.json", "generation_config.json", "preprocessor_config.json"
NO_TOKENIZER = {"tokenizer.json": None, "tokenizer_config.json": None}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("originals")


def edit(path, change):
    """A change is new fields, a whole new text, or None to delete the file."""
    if change is None:
        path.unlink()
    elif isinstance(change, str):
        path.write_text(change)
    else:
        old = json.loads(path.read_bytes()) if path.exists() else {}
        path.write_text(json.dumps(old | change))


@pytest.fixture
def changed(originals, tmp_path):
    def changed(task, files):
        if not (originals / task).exists():
            saved_model(task, originals / task)
        folder = shutil.copytree(originals / task, tmp_path / "model")
        for name, change in files.items():
            edit(folder / name, change)
        return str(folder)

    return changed


def task_in(folder):
    kind = choosing.task_of(folder, None)
    return kind(folder, choosing.load_model(kind, folder, "float32"), None)


@pytest.mark.parametrize(
    ("task", "files", "cause"),
    [
        (EMBEDDINGS, NO_TOKENIZER, "has no tokenizer"),
        (SPEECH, NO_TOKENIZER, "has no tokenizer"),
        (TEXT, {"tokenizer.json": {"decoder": {"type": "New"}}}, "by AutoTokenizer"),
        (TEXT, {"model.safetensors": "version https://git-lfs"}, "Git LFS"),
        (TEXT, {CONFIG: {"vocab_size": 300}}, "the sizes that config.json gives"),
        (TEXT, {GENERATION: '{"top_k": 1,}'}, "generation_config.json is not JSON"),
        (TEXT, {GENERATION: {"temperature": "0.5"}}, "temperature is '0.5'"),
        (EMBEDDINGS, {"tokenizer_config.json": {"model_max_length": "9"}}, "length is '9'"),
        (EMBEDDINGS, {"1_Pooling/config.json": None}, "no config of a Pooling"),
        (IMAGES, {PROCESSOR: {"size": 24}}, "what its image processor gives"),
        (IMAGES, {CONFIG: {"id2label": dict.fromkeys("123456", "a")}}, "from 0 to 5"),
        (SPEECH, {PROCESSOR: {"feature_size": 16}}, "what its feature extractor gives"),
        (SPEECH, {GENERATION: {"language": "french"}}, "language 'french'"),
    ],
)
def test_a_folder_that_makes_no_site_is_refused(changed, tmp_path, capsys, task, files, cause):
    assert export.main([changed(task, files), str(tmp_path / "site")], "export") == 1
    message = capsys.readouterr().err
    assert cause in message and "Fix:" in message, message


def test_the_tokenizer_of_a_larger_model_is_refused(changed):
    model = torch.nn.Module()
    model.config = hf.BertConfig(vocab_size=VOCABULARY - 1)
    with pytest.raises(ValueError, match=f"has {VOCABULARY} tokens.*Fix:"):
        tokenizer.load_tokenizer(changed(EMBEDDINGS, {}), model)


_PROMPTS = {"prompts": {"q": "query: "}, "default_prompt_name": "q"}


@pytest.mark.parametrize(
    ("task", "files", "note"),
    [
        (TEXT, {"chat_template.jinja": "{{ 'a' | wordwrap }}"}, "lacks the chat template's filter"),
        (SPEECH, {GENERATION: {"num_beams": 4, "min_length": 0}}, "ignores num_beams of"),
        (TEXT, {GENERATION: {"suppress_tokens": [9]}}, "ignores suppress_tokens of"),
        (EMBEDDINGS, {"config_sentence_transformers.json": _PROMPTS}, "put 'query: ' before"),
        (EMBEDDINGS, {"config_sentence_transformers.json": {"truncate_dim": 8}}, "first 8"),
        (EMBEDDINGS, {"tokenizer_config.json": {"truncation_side": "left"}}, "end of a long text"),
    ],
)
def test_a_note_comes_before_compiling(changed, tmp_path, capsys, monkeypatch, task, files, note):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(site, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export.main([changed(task, files), str(tmp_path / "site")], "export")
    (line,) = (each for each in capsys.readouterr().out.splitlines() if "Fix:" in each)
    assert note in line


@pytest.mark.parametrize(
    ("settings", "prompt"),
    [
        ({"language": "German"}, [1, 4, 5, 6]),
        ({"language": "<|en|>", "task": "translate", "task_to_id": {"translate": 9}}, [1, 3, 9, 6]),
        ({"task": "transcribe", "forced_decoder_ids": [[1, 3]]}, [1, None, 5, 6]),
        ({"forced_decoder_ids": [[1, 4], [2, 5], [3, 6]]}, [1, 4, 5, 6]),
        ({"forced_decoder_ids": [[1, None], [2, 5]]}, [1, None, 5, 6]),
        ({"is_multilingual": False, "forced_decoder_ids": [[1, 6]]}, [1, 6]),
        ({"task_to_id": None}, [1, None, 6]),
    ],
)
def test_a_transcript_starts_as_the_generation_config_says(changed, settings, prompt):
    config = task_in(changed(SPEECH, {GENERATION: settings})).config()
    assert (config["prompt"], bool(config["languages"])) == (prompt, None in prompt)


@pytest.mark.slow
def test_a_model_of_timm_classifies(tmp_path):
    timm = pytest.importorskip("timm")
    sizes = {"input_size": (3, 32, 32), "crop_pct": 0.8}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=sizes).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    # transformers cannot take these, and timm's published models lack them.
    config = json.loads((tmp_path / CONFIG).read_bytes())
    (tmp_path / CONFIG).write_text(json.dumps(config | {"model_args": {}}))
    task = task_in(str(tmp_path))
    classify, (pixels,), _ = task.entry_points()["classify"]
    assert (task.config()["resize"], task.config()["height"]) == ({"shortest_edge": 40}, 32)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(transform(Image.fromarray(pixels[0, ..., :3].numpy()))[None]).softmax(1)
    for found in classify(pixels[:1])["probabilities"], task.reference(classify.__self__.model):
        assert_close(found.detach(), expected.detach(), terms=1024)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("gemma3_text", "mean"),
        ("t5", "mean_sqrt_len_tokens"),
        ("umt5", "mean"),
        *(("bert", mode) for mode in ("cls", "max", "weightedmean", "lasttoken")),
    ],
)
def test_embeddings_are_those_of_sentence_transformers(tmp_path, kind, mode):
    texts = ["A longer text", "Short"]
    model = sentence_model(tmp_path, kind, mode)
    task = task_in(str(tmp_path / "model"))
    embed, _, _ = task.entry_points()["embed"]
    given = task.tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    found = embed(given.input_ids.int(), given.attention_mask.int())["embeddings"]
    assert_close(found.detach(), model.encode(texts, convert_to_tensor=True), terms=256)
    assert (task.config()["dimensions"], task.config()["normalized"]) == (12, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.safetensors", None, "no weights in 2_Dense"),
        ("model.safetensors", "version https://git-lfs", "Git LFS"),
        (CONFIG, None, "no config of a Dense"),
        (CONFIG, {"in_features": 8}, "is not a Dense module"),
        (CONFIG, {"use_residual": True}, "its own use_residual"),
        (CONFIG, {"activation_function": "my.Swish"}, "activation my.Swish"),
    ],
)
def test_a_dense_module_that_cannot_be_played_is_refused(tmp_path, name, change, cause):
    sentence_model(tmp_path, "bert", "mean")
    edit(tmp_path / "model/2_Dense" / name, change)
    with pytest.raises((ValueError, NotImplementedError), match=f"(?s){cause}.*Fix:|Fix:.*{cause}"):
        task_in(str(tmp_path / "model"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gemma3", "qwen3_5"])
def test_a_model_that_also_sees_images_generates_text(changed, kind):
    folder = changed(TEXT, {})
    tiny_multimodal(kind, vocab_size=VOCABULARY).save_pretrained(folder)
    task = task_in(folder)
    assert (task.name, task.config()["recurrent"]) == (TEXT, kind == "qwen3_5")


def test_a_negative_top_k_is_off(changed):
    folder = changed(TEXT, {GENERATION: {"do_sample": True, "top_k": -1}})
    assert task_in(folder).config()["sampling"]["top_k"] == 0


def test_lower_casing_gets_into_the_pages_tokenizer(changed):
    folder = changed(EMBEDDINGS, {"sentence_bert_config.json": {"do_lower_case": True}})
    document = json.loads(tokenizer.encoded(task_in(folder).tokenizer))
    assert document["normalizer"]["normalizers"] == [{"type": "Lowercase"}]


@pytest.mark.parametrize(
    ("kind", "settings", "context"),
    [("roberta", {"max_position_embeddings": 34}, 32), ("xlnet", {"d_head": 4, "d_inner": 8}, 512)],
)
def test_the_default_context_is_one_that_the_model_reads(changed, kind, settings, context):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    if kind == "xlnet":
        sizes = {"d_model": 8, "n_head": 2, "n_layer": 1}
    config = hf.AutoConfig.for_model(kind, vocab_size=VOCABULARY, **sizes, **settings)
    folder, model = changed(EMBEDDINGS, {}), hf.AutoModel.from_config(config)
    model.save_pretrained(folder)
    assert task_in(folder).config()["context"] == context
    model(torch.full((1, context), 9))
