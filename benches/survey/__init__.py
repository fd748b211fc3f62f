"""The parts of wide.py, which looks for the work that torch-webgpu is slowest at."""
