"""Runs PyTorch's OpInfo database against the backend, and fails on any surprise.

A surprise is a failure that `known_failures.py` does not list, or a listed op that passes.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import known_failures
import ops_page
from verdicts import MODES, judge, ops_in


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="*", choices=MODES, default=list(MODES))
    parser.add_argument("--ops", nargs="+", help="full names, such as sum or max.binary")
    parser.add_argument("--samples", type=int, default=1, help="for each op and mode")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shard", default="0/1", help="i/n runs every nth op from the ith on")
    parser.add_argument("--results", type=Path, help="append each verdict to this JSON Lines file")
    parser.add_argument("--docs", type=Path, help="write a page from all verdicts in --results")
    options = parser.parse_args()
    first, _, step = options.shard.partition("/")
    if not (first.isdigit() and step.isdigit() and int(first) < int(step)):
        parser.error("--shard must be i/n with 0 <= i < n")
    options.shard = slice(int(first), None, int(step))
    if options.samples < 1:
        parser.error("--samples must be positive")
    if options.docs and not options.results:
        parser.error("--docs needs --results")
    if unknown := set(options.ops or ()).difference(*map(ops_in, MODES.values())):
        parser.error(f"no such op: {', '.join(sorted(unknown))}")
    return options


def main():
    options = parse_arguments()
    logging.disable(logging.CRITICAL)
    surprises = 0
    for mode in options.modes:
        ops = ops_in(MODES[mode])
        for name in sorted(ops.keys() & set(options.ops or ops))[options.shard]:
            status, detail = judge(ops[name], MODES[mode], options.samples, options.seed)
            is_surprise = known_failures.is_surprise(name, status)
            surprises += is_surprise
            print(mode, name, status.value, f"SURPRISE {detail}" if is_surprise else "", flush=True)
            if options.results:
                with options.results.open("a") as results:
                    print(json.dumps([name, mode, status, options.samples]), file=results)
    if options.docs:
        lines = options.results.read_text().splitlines()
        options.docs.write_text(ops_page.page([json.loads(line) for line in lines]))
    print(f"{surprises} surprises")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
