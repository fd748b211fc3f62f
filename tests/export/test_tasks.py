"""Each task of a tiny exported site gives PyTorch's answers in Chromium."""

import shutil

import golden
import pytest
import torch
from PIL import Image
from sites import site_of

from support.chromium import assert_failure
from support.manual import code_blocks

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo 🙂"}]
_LOAD = """async ([url, worker]) => {
  const {loadTask} = await import("/web/tasks.js");
  window.task?.dispose();
  window.task = await loadTask(url, {worker});
}"""
_GENERATE = "([prompt, options]) => Array.fromAsync(task.generate(prompt, options))"

each_thread = pytest.mark.parametrize("worker", [False, True])


def tokens_of(pieces):
    return [piece["token"] for piece in pieces[:-1]]


def text_of(pieces):
    return "".join(piece["text"] for piece in pieces)


@pytest.fixture
def load(chromium, site):
    def load(task, worker):
        made = site_of(site, task)
        chromium.evaluate(_LOAD, [made.config, worker])
        return made

    return load


@pytest.mark.parametrize(
    "task",
    [
        pytest.param("toy", marks=pytest.mark.slice),
        pytest.param("text-generation", marks=pytest.mark.slow),
        pytest.param("lfm2", marks=pytest.mark.slow),
        pytest.param("qwen3_5_text", marks=pytest.mark.slow),
    ],
)
def test_a_chat_in_a_worker_gives_the_greedy_tokens(chromium, load, task):
    made, chat = load(task, True), list(CHAT)
    for _ in range(2):
        pieces = chromium.evaluate(_GENERATE, [chat, {"maxTokens": 8}])
        assert tokens_of(pieces) == made.greedy(chat, 8)
        assert text_of(pieces) == made.text_of(tokens_of(pieces))
        chat += [
            {"role": "assistant", "content": text_of(pieces)},
            {"role": "user", "content": "?"},
        ]
    script = """async (chat) => {
      const stop = new AbortController();
      const aborted = await failure((async () => {
        for await (const _ of task.generate(chat, {signal: stop.signal, stopTokens: []})) stop.abort();
      })());
      for await (const _ of task.generate(chat)) break;
      const after = await Array.fromAsync(task.generate(chat, {maxTokens: 8}));
      const refused = await failure(task.generate([{}]).next());
      task.dispose();
      return [aborted.name, after, refused, await failure(task.generate(chat).next())];
    }"""  # noqa: E501
    aborted, after, refused, disposed = chromium.evaluate(script, CHAT)
    assert (aborted, tokens_of(after)) == ("AbortError", made.greedy(CHAT, 8))
    assert_failure(refused, "input", "prompt is malformed")
    assert_failure(disposed, "disposed", "disposed of")


@pytest.mark.slow
def test_the_example_in_the_manual_runs(chromium, site):
    made, (script, _) = (
        site_of(site, "text-generation"),
        code_blocks("docs/guides/browser.md", "js"),
    )
    (site / made.name / "own.html").write_text(f"<body><script type=module>{script}done()</script>")
    with chromium.new_profile():
        chromium.page.add_init_script("done = () => document.querySelector('script').remove()")
        chromium.page.goto(f"{chromium.url}/{made.name}/own.html")
        chromium.page.wait_for_selector("script", state="detached", timeout=600_000)
        expected = made.greedy([{"role": "user", "content": "Why is the sky blue?"}], 64)
        assert chromium.page.text_content("body") == made.text_of(expected)


@pytest.mark.slow
@each_thread
def test_long_prompts_sampling_and_bad_tokens(chromium, load, worker):
    made, text = load("text-generation", worker), "A long prompt, in two chunks. " * 9
    expected = made.greedy(text, 6)
    failure = chromium.evaluate("failure(task.generate([1, 9999]).next())")
    assert_failure(failure, "index", "out of range")
    for options in {}, {"topK": 1, "temperature": 2}:
        assert (
            tokens_of(chromium.evaluate(_GENERATE, [text, {"maxTokens": 6, **options}])) == expected
        )
    hot = {"maxTokens": 12, "temperature": 9, "stopTokens": []}
    assert len({text_of(chromium.evaluate(_GENERATE, [text, hot])) for _ in range(3)}) > 1
    # As plain text, the special token takes a token for each of its bytes.
    script = "failure(task.generate([{role: 'user', content: '</s>'.repeat(80)}]).next())"
    assert_failure(chromium.evaluate(script), "context", r"has 3\d\d tokens")


@pytest.mark.slow
@each_thread
def test_embeddings(chromium, load, worker):
    made = load("embeddings", worker)
    texts = ["x" * 200, *(f"Text {'é' * (7 * n % 20)}" for n in range(18))]
    found = chromium.evaluate("async (t) => (await task.embed(t)).map((each) => [...each])", texts)
    torch.testing.assert_close(torch.tensor(found), made.embeddings(texts))
    assert_failure(chromium.evaluate("failure(task.embed('text'))"), "input", "not in a list")


@pytest.mark.slow
@each_thread
def test_classification(chromium, load, worker):
    made, pixels = load("image-classification", worker), torch.randint(256, (16, 16, 4)).byte()
    pixels[..., 3] = 255
    script = """(pixels) =>
      task.classify(Array(17).fill(new ImageData(Uint8ClampedArray.from(pixels), 16)), {top: 3})"""
    found = chromium.evaluate(script, pixels.flatten().tolist())
    expected = made.probabilities(Image.fromarray(pixels[..., :3].numpy()))[:3]
    assert len(found) == 17
    for best in found[0], found[-1]:
        assert [(each["label"], each["probability"]) for each in best] == [
            (label, pytest.approx(probability, abs=1e-5)) for label, probability in expected
        ]
    failure = chromium.evaluate("failure(task.classify([new Blob(['no image'])]))")
    assert_failure(failure, "input", "cannot be decoded")


@pytest.mark.slow
@each_thread
def test_transcription(chromium, load, worker):
    made, samples = load("speech-to-text", worker), torch.randn(24_000) * torch.rand(24_000)
    # The first window ends in the middle of this pause.
    samples[14_400:16_000] = 0
    script = """([samples, language]) =>
      Array.fromAsync(task.transcribe(Float32Array.from(samples), {maxTokens: 6, language: language ?? undefined}))"""  # noqa: E501
    detected = chromium.evaluate(script, [samples[:9000].tolist(), None])
    assert text_of(detected) == made.transcript(samples[:9000], max_new_tokens=6)
    pieces = chromium.evaluate(script, [samples.tolist(), "de"])
    parts = [
        made.transcript(each, language="de", max_new_tokens=6) for each in samples.split(15_200)
    ]
    assert text_of(pieces) == "".join(parts)
    assert [piece for piece in pieces if "end" in piece] == pieces[-1:]
    failure = chromium.evaluate(
        "failure(task.transcribe(new Float32Array(9), {language: 'x'}).next())"
    )
    assert_failure(failure, "input", "no language")


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_template.json", "model.json"])
def test_a_file_from_another_export_is_refused(chromium, site, name):
    folder = shutil.copytree(site_of(site, "toy").source, site / f"mixed-{name}")
    url, own = f"/{folder.name}/config.json", (folder / name).read_bytes()
    # Each is still sound in itself.
    if name == "model.json":
        golden.in_shards(folder)
    else:
        (folder / name).write_bytes(own.replace(b"</s>", b"</t>"))
    script = "async (url) => failure((await import('/web/tasks.js')).loadTask(url))"
    assert_failure(chromium.evaluate(script, url), "corrupted", f"{name} is not the one")
    shutil.copytree(site_of(site, "toy").source, folder, dirs_exist_ok=True)
    # As an editor on Windows may save it.
    (folder / name).write_bytes(own.replace(b"\n", b"\r\n") + b"\r\n")
    chromium.evaluate(_LOAD, [url, False])


@each_thread
def test_a_bad_site_is_refused(chromium, site, worker):
    (site / "newer.json").write_text('{"version": 2}')
    (site / "lacking").mkdir(exist_ok=True)
    (site / "lacking/model").write_bytes(golden.PATH.read_bytes())
    (site / "lacking/config").write_text('{"version": 1, "task": "embeddings", "model": "model"}')
    script = """async (worker) => {
      const {loadTask} = await import("/web/tasks.js");
      return Promise.all(["absent.json", "blank.html", "newer.json", "lacking/config"].map((url) => failure(loadTask(url, {worker}))));
    }"""  # noqa: E501
    causes = [("fetch", "404"), ("corrupted", "is not JSON"), ("version", "not a config")]
    causes.append(("fetch", "tokenizer.json cannot be fetched"))
    for failure, cause in zip(chromium.evaluate(script, worker), causes, strict=True):
        assert_failure(failure, *cause)
