"""The pages of exported sites, used as a visitor would. Those that run a model are slow."""

import importlib.resources
import os
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sites import PRETRAINED, site_of

from support.firefox import Firefox

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>cats</b>"
QUESTION = "What is the capital of France?"

each_size = pytest.mark.parametrize(
    "is_pretrained",
    [pytest.param(False, id="tiny"), pytest.param(True, id="real", marks=pytest.mark.pretrained)],
)

# Scripts drive the pages, so that both browsers are asked the same.
_PRELUDE = """
  const element = (id) => document.getElementById(id);
  const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
  const until = async (holds) => {
    while (!holds() && element("problem").hidden) await new Promise((then) => setTimeout(then, 250));
    if (!element("problem").hidden) throw new Error(element("cause").textContent);
  };
  const type = (id, value) => {
    element(id).value = value;
    element(id).dispatchEvent(new Event("input", {bubbles: true}));
  };
  const choose = async (url) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([await (await fetch(url, {cache: "no-store"})).blob()], url));
    element("file").files = transfer.files;
    element("file").dispatchEvent(new Event("change"));
  };
  await until(() => !element("controls").disabled);
"""  # noqa: E501


class Visitor:
    def __init__(self, page, url, name):
        self._page, self._url, self._name = page, url, name

    def open(self, made):
        self._made = made
        self._page.goto(f"{self._url}/{made.name}/")

    def do(self, script, argument=None):
        """It runs once the model has loaded."""
        result = self._page.evaluate(f"async (argument) => {{ {_PRELUDE} {script} }}", argument)
        assert not self._page.evaluate("async () => document.querySelector('img:not([id]), b')")
        return result

    def keep_picture(self):
        if folder := os.environ.get("_TORCH_WEBGPU_SCREENSHOT_DIR"):
            self._page.screenshot(path=Path(folder) / f"{self._made.name}-{self._name}.png")


@pytest.fixture
def page(chromium):
    page = chromium.browser.new_page(viewport={"width": 900, "height": 700})
    errors = []
    page.on("pageerror", errors.append)
    yield page
    page.close()
    assert not errors


@pytest.fixture(params=["chromium", "firefox"])
def visitor(request, chromium):
    if request.param == "chromium":
        yield Visitor(request.getfixturevalue("page"), chromium.url, request.param)
    else:
        with Firefox() as firefox:
            yield Visitor(firefox, chromium.url, request.param)


def test_no_page_turns_text_into_markup(chromium, site):
    scripts = "".join(path.read_text("utf-8") for path in (site / "web/pages").rglob("*.js"))
    assert "textContent" in scripts and "HTML" not in scripts and ".write(" not in scripts


@pytest.mark.parametrize("task", PRETRAINED)
def test_a_page_says_what_went_wrong(chromium, site, page, task):
    for part in "shared", task:
        shutil.copytree(site / "web/pages" / part, site / f"bare-{task}", dirs_exist_ok=True)
    shutil.copytree(site / "web", site / f"bare-{task}/torch-webgpu")
    page.goto(f"{chromium.url}/bare-{task}/")
    assert "config.json cannot be fetched" in page.get_by_role("alert").inner_text()
    assert page.locator("#controls input").first.is_disabled() and page.is_visible("#retry")


@pytest.mark.slow
@each_size
def test_chat(chromium, site, visitor, is_pretrained):
    visitor.open(made := site_of(site, "text-generation", is_pretrained))
    questions, most = ([QUESTION], 10) if is_pretrained else ([MARKUP, "Héllo 🙂"], 6)
    script = """type("temperature", 0);
      type("length", argument.most);
      for (const question of argument.questions) {
        type("prompt", question);
        element("send").click();
        await until(() => element("send").textContent === "Send");
      }
      return texts("#log p");"""
    shown, chat = visitor.do(script, {"questions": questions, "most": most}), []
    visitor.keep_picture()
    for question in questions:
        chat.append({"role": "user", "content": question})
        chat.append({"role": "assistant", "content": made.text_of(made.greedy(chat, most))})
    assert shown == [each["content"] for each in chat]

    chromium.host.requests.clear()
    visitor.open(made)
    assert "from this browser's storage" in visitor.do("return texts('#status')[0]")
    assert not [name for name, _ in chromium.host.requests if name.endswith(".bin")]


@pytest.mark.slow
@each_size
def test_search(site, visitor, is_pretrained):
    visitor.open(made := site_of(site, "embeddings", is_pretrained))
    visitor.do("")
    visitor.keep_picture()
    texts = ["a sleepy pet", MARKUP, "The cat slept all day."]
    script = """element("query").value = argument[0];
      type("passages", argument.slice(1).join("\\n"));
      await until(() => element("speed").textContent.startsWith("2 passages"));
      return texts("#results li");"""
    vectors = made.embeddings(texts)
    scores = zip((vectors[1:] @ vectors[0]).tolist(), texts[1:], strict=True)
    expected = [f"{text}{score:.2f}" for score, text in sorted(scores, reverse=True)]
    assert visitor.do(script, texts) == expected


@pytest.mark.slow
@each_size
def test_classification(site, visitor, is_pretrained):
    photos = importlib.resources.files(pytest.importorskip("sklearn")) / "datasets/images"
    photo = shutil.copy(photos / "flower.jpg", site)
    visitor.open(made := site_of(site, "image-classification", is_pretrained))
    script = """await choose("/flower.jpg");
      await until(() => texts("#results li").length > 0);
      await element("picture").decode();
      return [texts(".text"), texts(".figure")];"""
    labels, figures = visitor.do(script)
    visitor.keep_picture()
    with Image.open(photo) as image:
        expected = made.probabilities(image)
    assert labels[0] == expected[0][0]
    # The browser scales a photo with another filter than Pillow. Equal pixels are tested elsewhere.
    for label, figure in zip(labels, figures, strict=True):
        assert float(figure[:-1]) / 100 == pytest.approx(dict(expected)[label], abs=0.05)


def write_speech(path, is_spoken):
    """At the model's rate, so that nothing resamples it. It returns the samples."""
    samples = torch.randn(12_000).numpy() * 4000
    if is_spoken:
        if not shutil.which("espeak-ng"):
            pytest.skip("espeak-ng is missing")
        text = "Good morning. The weather is fine today."
        subprocess.run(["espeak-ng", "-s", "140", "-w", path, text], check=True)
        with wave.open(path) as file:
            spoken = np.frombuffer(file.readframes(file.getnframes()), np.int16)
            times = np.arange(0, len(spoken), file.getframerate() / 16_000)
        samples = np.interp(times, np.arange(len(spoken)), spoken)
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return torch.from_numpy(samples.astype(np.int16)) / 2**15


@pytest.mark.slow
@each_size
def test_transcription(site, visitor, is_pretrained):
    samples = write_speech(str(site / "speech.wav"), is_pretrained)
    visitor.open(made := site_of(site, "speech-to-text", is_pretrained))
    script = """await choose("/speech.wav");
      await until(() => element("speed").textContent.includes("s of"));
      return texts("#transcript")[0];"""
    shown = visitor.do(script)
    visitor.keep_picture()
    assert shown == made.transcript(samples).lstrip()
