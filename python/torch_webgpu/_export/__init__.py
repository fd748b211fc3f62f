"""A model as one file. `docs/export.md` gives the format.

`loading` imports nothing of the compiler, and so nothing of Dynamo.
"""
