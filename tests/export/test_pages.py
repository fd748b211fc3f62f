"""The example pages. Those that download and run a pretrained model are slow."""

import os
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

import browser_generate
import browser_search
import browser_site
import generate_text
import sentence_similarity

pytestmark = pytest.mark.slice

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>cats</b>"
TEXTS = [
    "Hello, world! It's 3.14 o'clock; they'll   see\tus.\n\nDone ",
    "Ünïcödé naïve café — “quoted” ΟΔΟΣ 東京 こんにちは 🙂👍🏽 \u200b\x07",
    MARKUP + " unaffable " + "x" * 101,
]


@pytest.fixture
def visit(chromium, site):
    page = chromium.browser.new_page(viewport={"width": 900, "height": 760})
    page.set_default_timeout(600_000)

    def visit(name, write_model=lambda folder: None):
        browser_site.build(name, site / name, write_model)
        page.goto(f"{chromium.url}/{name}/")
        return page

    visit.page = page
    yield visit
    page.close()


def keep_picture(page, name):
    if folder := os.environ.get("_TORCH_WEBGPU_SCREENSHOT_DIR"):
        page.screenshot(path=Path(folder) / f"{name}.png")


@pytest.mark.parametrize("name", ["search", "generate"])
def test_a_browser_without_webgpu_is_told_so(visit, name):
    visit.page.add_init_script("delete Navigator.prototype.gpu")
    page = visit(name)
    assert "This browser has no WebGPU" in page.get_by_role("alert").inner_text()
    assert page.locator("#controls :is(input, textarea)").first.is_disabled()
    keep_picture(page, f"{name}-no-webgpu")


def test_no_page_turns_text_into_markup():
    scripts = "".join(path.read_text("utf-8") for path in browser_site.PAGES.rglob("*.js"))
    assert "textContent" in scripts and "HTML" not in scripts and ".write(" not in scripts


def tokens_in(page, module, encode):
    script = f"""async (texts) => {{
      const [Tokenizer] = Object.values(await import("./{module}"));
      const tokenizer = new Tokenizer(await (await fetch("tokenizer.json")).json());
      return texts.map((text) => {encode});
    }}"""
    return page.evaluate(script, TEXTS)


@pytest.mark.slow
@pytest.mark.pretrained
def test_search_ranks_as_pytorch_does(visit):
    page = visit("search", browser_search.write_model)
    page.wait_for_selector("#query:enabled")
    keep_picture(page, "search")
    tokenizer = AutoTokenizer.from_pretrained(sentence_similarity.MODEL)
    assert (
        tokens_in(page, "wordpiece.js", "tokenizer.encode(text, 256)") == tokenizer(TEXTS).input_ids
    )

    texts = ["a sleepy pet", MARKUP, "The cat slept all day."]
    page.click("summary")
    page.fill("#query", texts[0])
    page.fill("#passages", "\n".join(texts[1:]))
    page.wait_for_selector("#speed:has-text('2 passages'):not(:has-text('12'))")
    with torch.no_grad():
        vectors = sentence_similarity.SentenceEncoder().eval()(*sentence_similarity.tokenize(texts))
    scores = [f"{score:.2f}" for score in vectors[1:] @ vectors[0]]
    shown = [text for text in page.locator("#results span").all_text_contents() if text]
    assert shown == [texts[2], scores[1], MARKUP, scores[0]]
    assert page.locator("img, b").count() == 0
    keep_picture(page, "search-markup")


@pytest.mark.slow
@pytest.mark.pretrained
def test_generation_gives_the_greedy_tokens_of_pytorch(visit):
    page = visit("generate", browser_generate.write_model)
    page.wait_for_selector("#status:has-text('Downloading')")
    keep_picture(page, "generate-loading")
    page.wait_for_selector("#go:enabled")
    tokenizer = AutoTokenizer.from_pretrained(generate_text.MODEL)
    assert tokens_in(page, "byte-pairs.js", "tokenizer.encode(text)") == tokenizer(TEXTS).input_ids

    prompt = "<b>Notice:</b> The lighthouse keeper opened the door, and"
    for selector, value in ("#prompt", prompt), ("#temperature", "0"), ("#length", "16"):
        page.fill(selector, value)
    page.click("#go")
    page.wait_for_selector("#go:has-text('Generate')")
    ids = generate_text.tokenize(prompt)
    expected = generate_text.load_model().generate(ids, do_sample=False, max_new_tokens=16)
    assert page.text_content("#story") == tokenizer.decode(expected[0])
    assert "tokens a second" in page.text_content("#speed")
    assert page.locator("b").count() == 0
    keep_picture(page, "generate")
