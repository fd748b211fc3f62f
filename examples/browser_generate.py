"""Builds and serves a page that chats with SmolLM2 in the browser, with four-bit weights."""

import browser_site

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if __name__ == "__main__":
    browser_site.main("generate", __doc__, MODEL, "--quantize", "int4")
