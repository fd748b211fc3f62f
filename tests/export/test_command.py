"""`python -m torch_webgpu export` writes a site for each task, or says why it cannot."""

import json
import shutil

import pytest
import torch
import transformers as hf

import torch_webgpu
from support.helpers import assert_close
from support.saved_models import BUILDERS, saved_model, sentence_model
from torch_webgpu.__main__ import main
from torch_webgpu._commands import export
from torch_webgpu._export.tasks import choosing, embeddings, hub, images


def run(*arguments):
    return main(["export", *map(str, arguments)])


def opened(folder):
    config = json.loads((folder / "model/config.json").read_bytes())
    return config, torch_webgpu.load(folder / "model" / config["model"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["--quantize", "int4"], ["--quantize", "int8", "--dtype", "float16"]], ids="-".join
)
@pytest.mark.parametrize("task", BUILDERS)
def test_each_task_is_found_and_passes_its_check(task, options, tmp_path, capsys):
    saved_model(task, tmp_path / "tiny")

    assert run(tmp_path / "tiny", tmp_path / "site", *options) == 0

    config, _ = opened(tmp_path / "site")
    assert (config["task"], config["name"], config["quantize"]) == (task, "tiny", options[1])
    assert (tmp_path / "site/index.html").exists()
    assert (tmp_path / "site/model/tokenizer.json").exists() == (task != "image-classification")
    assert config.get("chat") is (True if task == "text-generation" else None)
    printed = capsys.readouterr().out
    assert all(each in printed for each in ("Tracing", "differ from PyTorch's by", " MB"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gemma3_text", "t5"])
def test_dense_modules_get_into_the_file(kind, tmp_path):
    texts, model = ["A longer text", "Short", "In between"], sentence_model(tmp_path, kind, "mean")
    assert run(tmp_path / "model", tmp_path / "site") == 0
    given = model.tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    _, file = opened(tmp_path / "site")
    found = file["embed"](given.input_ids.int(), given.attention_mask.int())["embeddings"]
    assert_close(found, model.encode(texts, convert_to_tensor=True), terms=256)


@pytest.mark.slow
def test_speech_gives_the_tokens_of_generate(tmp_path):
    model = saved_model("speech-to-text", tmp_path / "tiny")
    assert run(tmp_path / "tiny", tmp_path / "site") == 0
    config, file = opened(tmp_path / "site")
    assert config["prompt"] == [1, None, 5, 6] and config["languages"] == {"en": 3, "de": 4}

    extractor = hf.AutoFeatureExtractor.from_pretrained(tmp_path / "tiny")
    for sound in torch.randn(16000) / 9, torch.arange(16000.0).square().div(4e4).sin():
        file["encode"](sound)
        file["prefill"](torch.tensor([1, 4, 5, 6]).int(), torch.tensor(0).int())
        tokens = []
        for _ in range(8):
            tokens += file["greedy"](torch.tensor(1.0))["token"].tolist()
            file["decode"]()
        features = extractor(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features
        assert tokens == model.generate(features, language="de", max_new_tokens=8)[0].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token", "max_tokens", "lasttoken"])
def test_embeddings_are_those_of_sentence_transformers(mode, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    model, texts = saved_model("embeddings", tmp_path / "tiny"), ["a cat", "the longer of the two"]
    pooling = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False}
    pooling[f"pooling_mode_{mode}"] = True
    (tmp_path / "tiny/1_Pooling/config.json").write_text(json.dumps(pooling))
    task = embeddings.Embeddings(str(tmp_path / "tiny"), model, None)

    batch = task.tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        found = task.entry_points()["embed"].source(batch.input_ids, batch.attention_mask)

    theirs = library.SentenceTransformer(str(tmp_path / "tiny"), device="cpu")
    assert_close(found["embeddings"], theirs.encode(texts, convert_to_tensor=True), terms=1024)


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("kind", "settings", "resize"),
    [
        ("ViT", {"size": {"height": 16, "width": 16}}, {"height": 16, "width": 16}),
        ("ConvNext", {"size": {"shortest_edge": 16}, "crop_pct": 0.8}, {"shortest_edge": 20}),
        ("Levit", {"size": {"shortest_edge": 16}, "crop_size": 16}, {"shortest_edge": 18}),
        # It also swaps red and blue.
        ("MobileViT", {"size": {"shortest_edge": 18}, "crop_size": 16}, {"shortest_edge": 18}),
    ],
)
def test_pixels_are_prepared_as_the_processor_does(kind, settings, resize, tmp_path):
    model = saved_model("image-classification", tmp_path / "tiny")
    getattr(hf, f"{kind}ImageProcessor")(**settings).save_pretrained(tmp_path / "tiny")
    task = images.ImageClassification(str(tmp_path / "tiny"), model, None)
    classify, (example,), _ = task.entry_points()["classify"]

    config = task.config()
    assert (config["resize"], config["height"], config["width"]) == (resize, 16, 16)
    with torch.no_grad():
        assert_close(classify(example[:1])["probabilities"], task.reference(model), terms=1024)


@pytest.mark.slow
def test_a_second_export_keeps_edits_and_a_wrong_result_fails(tmp_path, capsys, monkeypatch):
    source, folder = tmp_path / "tiny", tmp_path / "site"
    saved_model("image-classification", source)
    assert run(source, folder, "--no-check") == 0
    (folder / "index.html").write_text("mine")
    (folder / "model/tokenizer.json").write_text("of an earlier model")

    def contents():
        return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}

    before, old = contents(), set(folder.glob("model/*.bin"))
    monkeypatch.setattr(images.ImageClassification, "reference", lambda *_: torch.eye(6)[:1])
    assert run(source, folder, "--quantize", "int8") == 1
    assert "FAILED" in capsys.readouterr().err and contents() == before

    assert run(source, folder, "--quantize", "int8", "--no-check") == 0
    assert "index.html has been edited" in capsys.readouterr().out
    assert (folder / "index.html").read_text() == "mine"
    assert old and not any(each.exists() for each in (*old, folder / "model/tokenizer.json"))
    assert opened(folder)[0]["quantize"] == "int8"


@pytest.mark.no_gpu
def test_a_file_that_cannot_be_fetched_is_not_taken_for_absent(monkeypatch):
    def offline(*_):
        raise hub.errors.LocalEntryNotFoundError("offline")

    monkeypatch.setattr(hub.hub, "hf_hub_download", offline)
    monkeypatch.setattr(hub.hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(ConnectionError, match=r"(?s)modules\.json.*offline.*Fix:"):
        hub.read_json("some/model", "modules.json")


@pytest.mark.no_gpu
def test_refusals_name_a_fix_and_write_nothing(tmp_path, capsys):
    text, fresh = tmp_path / "text", tmp_path / "site"
    saved_model("embeddings", text)
    for name in "empty", "dense", "answers":
        (tmp_path / name).mkdir()
    hf.BertConfig(architectures=["BertForQuestionAnswering"]).save_pretrained(tmp_path / "answers")
    (tmp_path / "own/model").mkdir(parents=True)
    (tmp_path / "own/model/model.json").write_text("{}")
    modules = json.loads((text / "modules.json").read_bytes())
    saved_model("embeddings", tmp_path / "dense/model")
    dense = [*modules, {"path": "3", "type": "models.LayerNorm"}]
    (tmp_path / "dense/model/modules.json").write_text(json.dumps(dense))

    saved_model("embeddings", odd := tmp_path / "odd")
    document = json.loads((odd / "tokenizer.json").read_bytes())
    document["pre_tokenizer"] = {"type": "UnicodeScripts"}
    (odd / "tokenizer.json").write_text(json.dumps(document))

    for name, contents in ("comma", "[{},]"), ("bare", "[{}]"):
        (shutil.copytree(text, tmp_path / name) / "modules.json").write_text(contents)

    for arguments, cause in [
        ((tmp_path / "comma", fresh), "modules.json is not JSON"),
        ((tmp_path / "bare", fresh), "a type and a path"),
        ((odd, fresh), "lacks the tokenizer's pre-tokenizer UnicodeScripts"),
        ((tmp_path / "empty", fresh), "cannot be loaded"),
        ((tmp_path / "absent", fresh), "cannot be loaded"),
        ((tmp_path / "answers", fresh), "none of a site's tasks"),
        ((tmp_path / "answers", fresh, "--task", "embeddings"), "has its weights"),
        ((text, fresh, "--task", "image-classification"), "cannot be loaded for image"),
        ((text, fresh, "--task", "text-generation"), "would be random"),
        ((text, fresh, "--context", "129"), "from 4 to 128"),
        ((tmp_path / "dense/model", fresh), "a module LayerNorm"),
        ((text, text), "not an exported site"),
        ((text, tmp_path / "dense"), "not an exported site"),
        ((text, tmp_path / "own"), "not an exported site"),
        ((text, text / "config.json"), "is a file"),
    ]:
        assert run(*arguments) == 1
        message = capsys.readouterr().err
        assert cause in message and "Fix:" in message, message
    assert not fresh.exists()
    assert list(choosing.TASKS) == list(export._TASKS)
