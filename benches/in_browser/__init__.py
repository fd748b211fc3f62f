"""The parts of `benches/browser.py`."""
