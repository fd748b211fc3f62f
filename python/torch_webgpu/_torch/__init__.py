"""PyTorch's private APIs, and what all other packages share: dtypes, layouts and settings.

This file imports nothing, since `load` must not pay for importing Dynamo.
"""
