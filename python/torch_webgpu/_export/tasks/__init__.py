"""What a page does with a model of transformers. `docs/reference/site.md` describes each task.

The code here is written for a task, and never for an architecture.
"""
