"""The subcommands of `python -m torch_webgpu`, one module each.

A module has `main(arguments, prog)`, which parses its own arguments and returns the exit status.
"""
