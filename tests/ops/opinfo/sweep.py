"""Runs PyTorch's OpInfo database, compiled or on the device, and fails on any surprise.

A surprise is a failure that `known_failures.py` does not list, or a listed op that passes.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

import known_failures
import ops_page
from modes import COMPILED, EAGER, MODES
from verdicts import judge, ops_in

from support import sweeping


def main():
    parser = sweeping.parser_for(__doc__, MODES)
    parser.set_defaults(modes=COMPILED)
    parser.add_argument(
        "--eager", action="store_const", const=EAGER, dest="modes", help="the device's modes"
    )
    parser.add_argument("--docs", type=Path, help="write a page from all verdicts in --results")
    options = parser.parse_args()
    if options.docs and not options.results:
        parser.error("--docs needs --results")
    sweeping.warm_up()
    cases = [(name, mode) for mode in MODES for name in ops_in(mode)]
    code = sweeping.run(parser, options, cases, judge, known_failures.is_surprise)
    if options.docs:
        options.docs.write_text(ops_page.page(*sweeping.recorded(options.results)))
    return code


if __name__ == "__main__":
    sys.exit(main())
