"""Embedding, searching, reranking and training."""

import pytest
import tiny
import torch
import transformers
from comparing import DEVICE, assert_near, devices_of, gradients_of, on_gpu, weights_of
from sentence_transformers import (
    CrossEncoder,
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
    SparseEncoder,
    util,
)
from sentence_transformers.sentence_transformer import losses

QUESTIONS = ["a b c", "d e", "f g h i", "j"]
ANSWERS = ["k l", "m n o", "p", "q r s"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.saved(tiny.encoder(), tmp_path_factory.mktemp("bert"))


@pytest.mark.slice
def test_the_default_device_embeds_and_searches(folder):
    def search(model):
        questions, answers = (model.encode(x, convert_to_tensor=True) for x in (QUESTIONS, ANSWERS))
        hits = [hits[0]["corpus_id"] for hits in util.semantic_search(questions, answers, top_k=2)]
        return hits, [model.encode(QUESTIONS), model.similarity(questions, answers)]

    ours, theirs = SentenceTransformer(folder), SentenceTransformer(folder, device="cpu")
    assert (devices_of(ours), devices_of(theirs)) == ({DEVICE}, {"cpu"})
    with on_gpu():
        actual, expected = search(ours), search(theirs)
    assert actual[0] == expected[0]
    assert_near(actual[1], expected[1])


def test_a_cross_encoder(tmp_path):
    folder = tiny.saved(tiny.encoder(transformers.AutoModelForSequenceClassification), tmp_path)
    pairs = list(zip(QUESTIONS, ANSWERS, strict=True))
    with on_gpu():
        actual = CrossEncoder(folder).predict(pairs)
    assert_near(actual, CrossEncoder(folder, device="cpu").predict(pairs))


def test_a_sparse_encoder(tmp_path):
    folder = tiny.saved(tiny.encoder(transformers.AutoModelForMaskedLM), tmp_path)

    def similarities(**options):
        model = SparseEncoder(folder, **options)
        return model.similarity(model.encode(QUESTIONS), model.encode(ANSWERS))

    with on_gpu():
        assert_near(similarities(), similarities(device="cpu"))


def test_training_with_gradient_checkpointing(folder, tmp_path):
    datasets = pytest.importorskip("datasets")

    def trained(use_cpu):
        model = SentenceTransformer(folder, device="cpu" if use_cpu else None)
        arguments = SentenceTransformerTrainingArguments(
            tmp_path,
            max_steps=2,
            optim="sgd",
            learning_rate=0.1,
            gradient_checkpointing=True,
            use_cpu=use_cpu,
            report_to="none",
        )
        pairs = datasets.Dataset.from_dict({"anchor": QUESTIONS, "positive": ANSWERS})
        loss = losses.MultipleNegativesRankingLoss(model)
        SentenceTransformerTrainer(model, arguments, train_dataset=pairs, loss=loss).train()
        return weights_of(model)

    with on_gpu():
        assert_near(trained(use_cpu=False), trained(use_cpu=True))


def test_a_cached_loss_replays_its_dropout(tmp_path):
    folder = tiny.saved(tiny.encoder(dropout=0.3), tmp_path)

    def gradients(kind):
        model = SentenceTransformer(folder).train()
        texts = [util.batch_to_device(model.preprocess(x), DEVICE) for x in (QUESTIONS, ANSWERS)]
        torch.manual_seed(0)
        kind(model)(texts, None).backward()
        return gradients_of(model), torch.rand(4, device=DEVICE)

    with on_gpu():
        cached = gradients(losses.CachedMultipleNegativesRankingLoss)
    assert_near(cached, gradients(losses.MultipleNegativesRankingLoss))
