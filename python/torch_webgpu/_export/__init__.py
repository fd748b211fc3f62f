"""A model as one file. `docs/reference/model-file.md` gives the format.

`loading` imports nothing of the compiler, and so nothing of Dynamo.
"""
