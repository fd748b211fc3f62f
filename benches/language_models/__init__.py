"""The parts of `benches/language.py`."""
