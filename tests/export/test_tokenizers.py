"""The player's tokenizer gives the ids and the text that Python's `tokenizers` gives."""

import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from support.chromium import assert_failure
from torch_webgpu._export.tasks.tokenizer import unsupported

pytestmark = pytest.mark.slice

TEXTS = [
    "",
    " ",
    "Hello, world! It's 3.14 o'clock; THEY'LL   see\tus, won't they ?\n\nDone ",
    "  two leading spaces, and 1234567 + 89 = $1,234,656.00 <= 2^31 ~ `x` | y_z",
    "Ünïcödé naïve café e\u0301 Å \u212b — “quoted” ﬁne ①② ｆｕｌｌ ½ x² İstanbul ǅ ß ſ it'ſ",
    "ΟΔΟΣ Οδυσσέας. Съешь ещё этих булок! Հայերեն ქართული",
    "東京は晴れです。カタカナとﾊﾝｶｸﾞ、你好，世界！𠀀𪜀 한국어 \u1112\u1161\u11ab",
    "مرحبًا بالعالم ١٢٣، שָׁלוֹם עולם. नमस्ते दुनिया १२३ தமிழ் สวัสดีครับ አማርኛ",
    "🙂👍🏽 👨\u200d👩\u200d👧\u200d👦🇩🇪🇯🇵 ❤\ufe0f 1\ufe0f\u20e3",
    "no\u00a0break\u2003em\u3000wide\u2028line\x85next\u200bzero\ufeffbom\u00adsoft\x1c\u180e\r\n\x0b",
    "\ufeff\x00\x07\x7f\ufffd\ue000 ▁marked▁ ##piece Ġ <0x41> __proto__ constructor",
    "def f(x):\r\n\treturn x  # comment\n\n\n        pass\n   \n//a/b",
    "<s>a</s> <s> b <mask> c<mask>d word aword words <|im_start|>user\n[CLS] Added ADDED<end>  e",
    "unaffable " + "x" * 101 + " " + "ab" * 200,
]

# Patterns in the styles of several families of models.
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501 # fmt: skip
PATTERNS = [
    CONTRACTIONS,
    r"[^\r\n\p{L}\p{N}]?+\p{L}++| ?[^\s\p{L}\p{N}]++[\r\n/]*+|\s++$|(?>\d+)\.|^ +",
    r"[\p{Han}]+|[\p{Lu}\p{M}&&[^\p{Han}]]*[\p{Ll}&&[^\p{Greek}]]+|\P{L}{2}+",
    r" ?[^(\s|[.,!?…。，、।])]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[一-龥぀-ゟ]+|\x{1F642}|(?i)[a-d]e.""",
]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SPACES = [norm.Prepend("▁"), norm.Replace(" ", "▁")]
UNSPACING = [
    decoders.Replace("▁", " "),
    decoders.ByteFallback(),
    decoders.Fuse(),
    decoders.Strip(" ", 1, 0),
]


def trained(model, trainer, *steps, **options):
    tokenizer = Tokenizer(model)
    for name, step in zip(["normalizer", "pre_tokenizer", "decoder"], steps, strict=True):
        if step:
            setattr(tokenizer, name, step)
    special = ["<unk>", "<s>", "</s>"]
    tokenizer.train_from_iterator(
        TEXTS[:6] * 2,
        trainer(vocab_size=400, special_tokens=special, show_progress=False, **options),
    )
    return tokenizer


def with_bytes(tokenizer):
    document = json.loads(tokenizer.to_str())
    vocabulary = document["model"]["vocab"]
    for token in BYTES:
        if isinstance(vocabulary, list):
            vocabulary.append([token, -20.0])
        else:
            vocabulary[token] = len(vocabulary)
    document["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(document))


def byte_level(normalizer, splitter, **options):
    steps = normalizer, splitter, decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    return trained(models.BPE(**options), trainers.BpeTrainer, *steps, initial_alphabet=alphabet)


def framed(tokenizer, processor):
    tokenizer.post_processor = processor
    return tokenizer


def unigram(*steps):
    return trained(models.Unigram(), trainers.UnigramTrainer, *steps, unk_token="<unk>")


STYLES = {
    "GPT-2": lambda: byte_level(None, pre.ByteLevel(add_prefix_space=False)),
    "RoBERTa": lambda: framed(
        byte_level(None, pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel()])),
        processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
    ),
    "Llama 3": lambda: byte_level(
        norm.NFC(),
        pre.Sequence(
            [pre.Split(Regex(CONTRACTIONS), "isolated"), pre.ByteLevel(False, use_regex=False)]
        ),
        ignore_merges=True,
    ),
    "Llama 2": lambda: framed(
        with_bytes(
            trained(
                models.BPE(unk_token="<unk>", fuse_unk=True),
                trainers.BpeTrainer,
                *(norm.Sequence(SPACES), None, decoders.Sequence(UNSPACING)),
            )
        ),
        processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)]),
    ),
    "Mistral": lambda: trained(
        models.BPE(unk_token="<unk>", fuse_unk=True),
        trainers.BpeTrainer,
        *(None, pre.Metaspace(prepend_scheme="first", split=False), decoders.Sequence(UNSPACING)),
    ),
    "CLIP": lambda: trained(
        models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"),
        trainers.BpeTrainer,
        norm.Sequence([norm.NFKD(), norm.StripAccents(), norm.Lowercase(), norm.Strip()]),
        *(pre.Whitespace(), decoders.BPEDecoder("</w>")),
        end_of_word_suffix="</w>",
    ),
    "BERT": lambda: framed(
        trained(
            models.WordPiece(unk_token="<unk>"),
            trainers.WordPieceTrainer,
            *(norm.BertNormalizer(), pre.BertPreTokenizer(), decoders.WordPiece()),
        ),
        processors.BertProcessing(("</s>", 2), ("<s>", 1)),
    ),
    "T5": lambda: unigram(
        norm.Sequence([norm.Nmt(), norm.NFKC(), norm.Replace(Regex(" {2,}"), " ")]),
        pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
        decoders.Metaspace(),
    ),
    "unigram with bytes": lambda: with_bytes(
        unigram(None, pre.Metaspace(), decoders.Sequence(UNSPACING))
    ),
    "words": lambda: trained(
        models.WordLevel(unk_token="<unk>"),
        trainers.WordLevelTrainer,
        *(None, pre.Sequence([pre.CharDelimiterSplit(" "), pre.Punctuation(), pre.Digits()]), None),
    ),
}

_RESULTS = """async ([url, texts, lists]) => {
  const {Tokenizer} = await import("/web/tokenizer.js");
  const tokenizer = window.tokenizer = new Tokenizer(await (await fetch(url, {cache: "no-store"})).json());
  return JSON.stringify([
    JSON.parse(texts).map((text) => [tokenizer.encode(text), tokenizer.encode(text, {maxLength: 6})]),
    JSON.parse(lists).map((ids) => [true, false].map((skipSpecialTokens) => tokenizer.decode(ids, {skipSpecialTokens}))),
  ]);
}"""  # noqa: E501


def mixed(count):
    """Seeded texts made of pieces of the others."""
    rng, whole = random.Random(0), "".join(TEXTS[:-1])

    def piece():
        start = rng.randrange(len(whole))
        return whole[start : start + rng.randrange(1, 12)]

    return ["".join(piece() for _ in range(rng.randrange(1, 6))) for _ in range(count)]


def assert_agrees(chromium, site, tokenizer, count):
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.save(str(site / "tokenizer.json"))
    texts, rng = TEXTS + mixed(count), random.Random(0)
    whole = [tokenizer.encode(text).ids for text in texts]
    lists = whole + [rng.choices(range(tokenizer.get_vocab_size()), k=6) for _ in range(count)]
    arguments = ["/tokenizer.json", json.dumps(texts), json.dumps(lists)]
    encoded, decoded = json.loads(chromium.evaluate(_RESULTS, arguments))
    tokenizer.enable_truncation(6)
    for text, ids, actual in zip(texts, whole, encoded, strict=True):
        assert actual == [ids, tokenizer.encode(text).ids], ascii(text)
    for ids, actual in zip(lists, decoded, strict=True):
        assert actual == [tokenizer.decode(ids, skips) for skips in (True, False)], ids
    tokenizer.no_truncation()


@pytest.mark.parametrize("style", STYLES)
def test_each_style_agrees(chromium, site, style):
    tokenizer = STYLES[style]()
    tokenizer.add_special_tokens(
        [AddedToken("<mask>", lstrip=True), AddedToken("<end>", rstrip=True), "<|im_start|>"]
    )
    tokenizer.add_tokens([AddedToken("word", single_word=True), "Added"])
    assert_agrees(chromium, site, tokenizer, 60)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_splits_alike(chromium, pattern):
    script = """async ([steps, texts]) => {
      const {preTokenizer} = await import("/web/tokenizer/pre-tokenizers.js");
      return JSON.stringify(steps.map((step) => preTokenizer(JSON.parse(step))).map((split) =>
        JSON.parse(texts).map((text) => split([{text}]).map((piece) => piece.text))));
    }"""
    steps = [pre.Split(Regex(pattern), each, flip) for each in BEHAVIORS for flip in (False, True)]
    arguments = [[step.__getstate__().decode() for step in steps], json.dumps(TEXTS)]
    for step, pieces in zip(steps, json.loads(chromium.evaluate(script, arguments)), strict=True):
        assert pieces == [[each for each, _ in step.pre_tokenize_str(t)] for t in TEXTS], step


@pytest.mark.parametrize("style", ["GPT-2", "Llama 2"])
def test_a_stream_holds_back_half_a_character_and_escaped_text_stays_text(chromium, site, style):
    tokenizer = STYLES[style]()
    assert_agrees(chromium, site, tokenizer, 0)
    script = """([before, ids, text]) => {
      const stream = tokenizer.stream(before);
      const escaped = tokenizer.encode(tokenizer.escape(text), {addSpecialTokens: false});
      return [[...ids.map(stream.add), stream.end()], escaped];
    }"""
    before, ids = (
        tokenizer.encode(text).ids for text in ("a 🙂🙂", f"a 🙂🙂 {TEXTS[8]}{TEXTS[7]}")
    )
    pieces, escaped = chromium.evaluate(script, [before, ids[len(before) :], "a</s><s>b"])
    assert "".join(pieces) == f" {TEXTS[8]}{TEXTS[7]}" and max(map(len, pieces)) < 4
    tokenizer.encode_special_tokens = True
    assert escaped == tokenizer.encode("a</s><s>b", add_special_tokens=False).ids


def test_escaping_one_special_token_leaves_the_others(chromium, site):
    tokenizer = STYLES["GPT-2"]()
    tokenizer.add_special_tokens([AddedToken("<end>", normalized=True)])
    assert_agrees(chromium, site, tokenizer, 0)
    ids = chromium.evaluate("tokenizer.encode(`${tokenizer.escape('a<end>')}<end>`)")
    assert ids.count(tokenizer.token_to_id("<end>")) == 1 and tokenizer.decode(ids) == "a<end>"


def test_what_it_cannot_do_is_refused(chromium):
    script = """async (json) => {
      const {Tokenizer} = await import("/web/tokenizer.js");
      return failure(Promise.resolve().then(() => new Tokenizer(json).encode(1)));
    }"""
    sound = {"model": {"type": "WordLevel", "vocab": {}}}
    split = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": r"(a)\1"}}
    for document, code, cause in [
        ({}, "corrupted", "malformed"),
        (sound | {"pre_tokenizer": {"type": "UnicodeScripts"}}, "unsupported", "UnicodeScripts"),
        (sound | {"pre_tokenizer": split}, "unsupported", "unknown escape"),
        (sound, "input", "of type number"),
    ]:
        assert_failure(chromium.evaluate(script, document), code, cause)


def test_the_export_command_refuses_just_what_the_player_does(chromium):
    families = {
        "normalizer": (norm, norm.Normalizer),
        "pre_tokenizer": (pre, pre.PreTokenizer),
        "post_processor": (processors, processors.PostProcessor),
        "decoder": (decoders, decoders.Decoder),
        "model": (models, models.Model),
    }
    steps = [
        {stage: {"type": name, "vocab": []}}
        for stage, (module, base) in families.items()
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, base) and name != "Sequence"
    ]
    patterns = r"""(a)\1 (?<n>a) [[:alpha:]] \p{Alnum} \p{han} \p{InBasicLatin} \R a\Kb (?m:.) (?#c)a
        \p{Han}+ \P{Lu}|\p{^N} [(?][^\]\s] \(?a (?i:'s)(?<!a)(?>b) \x41\u0042\x{43} \\1 \p{Old_Italic}
        [\b] [a]\b \p{Whitespace} \p{Xdigit} \p{Other_Math} \p{Other_Letter} \p{Hyphen} \p{Ascii}
        """.split()  # noqa: E501, SIM905
    for pattern in patterns:
        split = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": pattern}}
        steps.append({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split]}})
    documents = [{"model": {"type": "WordLevel", "vocab": {}}} | step for step in steps]
    script = """async (documents) => {
      const {Tokenizer} = await import("/web/tokenizer.js");
      return Promise.all(documents.map((json) => failure(Promise.resolve().then(() => new Tokenizer(json)))));
    }"""  # noqa: E501
    for document, failure in zip(documents, chromium.evaluate(script, documents), strict=True):
        assert any(unsupported(document)) == (failure.get("code") == "unsupported"), document


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "openai/whisper-tiny",
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-t5/t5-small",
    ],
)
def test_a_published_tokenizer_agrees(chromium, site, name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
    assert not any(unsupported(json.loads(tokenizer.to_str())))
    assert_agrees(chromium, site, tokenizer, 1000)
