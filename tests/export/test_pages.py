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

# One script, so that both browsers are asked the same.
_CHAT = """async ([questions, most]) => {
  const element = (id) => document.getElementById(id);
  const until = async (holds) => {
    while (!holds() && element("problem").hidden) await new Promise((then) => setTimeout(then, 100));
    if (!element("problem").hidden) throw new Error(element("cause").textContent);
  };
  await until(() => !element("controls").disabled);
  [element("temperature").value, element("length").value] = [0, most];
  element("temperature").dispatchEvent(new Event("input"));
  for (const question of questions) {
    element("prompt").value = question;
    element("send").click();
    await until(() => element("send").textContent === "Send");
  }
  return [[...element("log").children].map((each) => each.textContent), document.querySelectorAll("img, b").length];
}"""  # noqa: E501


@pytest.fixture
def page(chromium):
    page = chromium.browser.new_page(viewport={"width": 900, "height": 700})
    page.set_default_timeout(3_600_000)
    errors = []
    page.on("pageerror", errors.append)
    yield page
    page.close()
    assert not errors


def picture_path(name):
    folder = os.environ.get("_TORCH_WEBGPU_SCREENSHOT_DIR")
    return folder and Path(folder) / f"{name}.png"


def keep_picture(page, name):
    if path := picture_path(name):
        page.screenshot(path=path)


def wait_for(page, selector):
    page.wait_for_selector(f"{selector}, #problem:visible")
    assert page.text_content("#cause") == ""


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
    keep_picture(page, f"{task}-problem")


def assert_chats(evaluate, made, is_pretrained):
    questions, most = ([QUESTION], 10) if is_pretrained else ([MARKUP, "Héllo 🙂"], 6)
    shown, elements = evaluate(_CHAT, [questions, most])
    chat = []
    for question in questions:
        chat.append({"role": "user", "content": question})
        chat.append({"role": "assistant", "content": made.text_of(made.greedy(chat, most))})
    assert (shown, elements) == ([each["content"] for each in chat], 0)


@pytest.mark.slow
@each_size
def test_chat(chromium, site, page, is_pretrained):
    made = site_of(site, "text-generation", is_pretrained)
    page.goto(f"{chromium.url}/{made.name}/")
    assert_chats(page.evaluate, made, is_pretrained)
    keep_picture(page, made.name)
    chromium.host.requests.clear()
    page.reload()
    wait_for(page, "#send:enabled")
    assert "from this browser's storage" in page.text_content("#status")
    assert not [name for name, _ in chromium.host.requests if name.endswith(".bin")]


@pytest.mark.slow
@each_size
def test_chat_in_firefox(chromium, site, is_pretrained):
    with Firefox() as firefox:
        made = site_of(site, "text-generation", is_pretrained)
        firefox.goto(f"{chromium.url}/{made.name}/")
        assert_chats(firefox.evaluate, made, is_pretrained)
        if path := picture_path(f"{made.name}-firefox"):
            firefox.screenshot(path)


@pytest.mark.slow
@each_size
def test_search(chromium, site, page, is_pretrained):
    made = site_of(site, "embeddings", is_pretrained)
    page.goto(f"{chromium.url}/{made.name}/")
    wait_for(page, "#query:enabled")
    keep_picture(page, made.name)
    texts = ["a sleepy pet", MARKUP, "The cat slept all day."]
    page.click("summary")
    page.fill("#query", texts[0])
    page.fill("#passages", "\n".join(texts[1:]))
    wait_for(page, "#speed:text-matches('^2 passages')")
    vectors = made.embeddings(texts)
    scores = zip((vectors[1:] @ vectors[0]).tolist(), texts[1:], strict=True)
    expected = [f"{text}{score:.2f}" for score, text in sorted(scores, reverse=True)]
    assert page.locator("#results li").all_text_contents() == expected
    assert page.locator("img, b").count() == 0


@pytest.mark.slow
@each_size
def test_classification(chromium, site, page, is_pretrained):
    pytest.importorskip("sklearn")
    photo = str(importlib.resources.files("sklearn") / "datasets/images/flower.jpg")
    made = site_of(site, "image-classification", is_pretrained)
    page.goto(f"{chromium.url}/{made.name}/")
    wait_for(page, "#file:enabled")
    keep_picture(page, f"{made.name}-empty")
    page.set_input_files("#file", photo)
    wait_for(page, "#results li")
    keep_picture(page, made.name)
    with Image.open(photo) as image:
        expected = made.probabilities(image)
    labels, figures = (page.locator(each).all_text_contents() for each in (".text", ".figure"))
    assert labels[0] == expected[0][0] and page.locator("b").count() == 0
    # The browser scales a photo with another filter than Pillow. Equal pixels are tested elsewhere.
    for label, figure in zip(labels, figures, strict=True):
        assert float(figure[:-1]) / 100 == pytest.approx(dict(expected)[label], abs=0.05)


def write_speech(path, is_spoken):
    """At the model's rate, so that nothing resamples it. It returns the samples."""
    samples = torch.randn(12_000).numpy() * 4000
    if is_spoken:
        if not shutil.which("espeak-ng"):
            pytest.skip("espeak-ng is missing")
        text = "Good morning. The weather is fine today, so we will walk to the station."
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
def test_transcription(chromium, site, page, tmp_path, is_pretrained):
    samples = write_speech(path := str(tmp_path / "speech.wav"), is_pretrained)
    made = site_of(site, "speech-to-text", is_pretrained)
    page.goto(f"{chromium.url}/{made.name}/")
    wait_for(page, "#file:enabled")
    page.set_input_files("#file", path)
    wait_for(page, "#speed:has-text('s of')")
    keep_picture(page, made.name)
    assert page.text_content("#transcript") == made.transcript(samples, max_length=448).lstrip()
