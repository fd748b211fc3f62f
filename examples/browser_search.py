"""Builds and serves a page that searches by meaning, with all-MiniLM-L6-v2 in the browser."""

import browser_site

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

if __name__ == "__main__":
    browser_site.main("search", __doc__, MODEL)
