"""Registers lowerings of ATen ops from outside the package."""
