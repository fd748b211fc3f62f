"""`python -m torch_webgpu [COMMAND]`. Only the command that runs is imported."""

import argparse
import importlib
import sys

#: Each name is a module of `_commands`.
COMMANDS = {
    "check": "list the adapters, and test the one in use (the default)",
    "report": "check and time the GPU in use, and print Markdown for a bug report",
    "export": "write a static site that runs a model in the browser",
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m torch_webgpu",
        usage="%(prog)s [-h] [COMMAND] ...",
        epilog="commands:\n" + "\n".join(f"  {name:8}{job}" for name, job in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "command",
        nargs="?",
        default="check",
        choices=COMMANDS,
        metavar="COMMAND",
        help="one of those below, each of which has a --help of its own",
    )
    name = parser.parse_args(arguments[:1]).command
    command = importlib.import_module(f"torch_webgpu._commands.{name}")
    return int(command.main(arguments[1:], f"{parser.prog} {name}"))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
