"""Times kernels and whole models on torch-webgpu, beside its peers.

A case runs beside the peers that its targets name, unless --peers names others.
Exits with 1 if a result was wrong or a case failed. A missed target is only reported.
"""

import argparse
import json
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import torch

from comparison import table
from comparison.cases import Case, Kind, all_cases
from comparison.peers import OURS, PEERS, PREVIOUS, PREVIOUS_FOLDER
from comparison.process import PeerProcess
from comparison.results import Failure, Measurement, Results
from comparison.targets import TARGETS, judge, rivals
from comparison.timing import WARM_UP_SECONDS

METHOD = (
    "float32 unless named f16, random weights; each result checked against eager PyTorch on the "
    f"CPU; medians after {WARM_UP_SECONDS} s of warm-up; speed-up is the peer's time over ours"
)
#: These take long to compile. A kernel does not, and its tensors are too large to keep waiting.
COMPILED_AHEAD = (Kind.HOST_MODEL, Kind.MODEL, Kind.GENERATION, Kind.TRAINING)
#: The host's speed decides these, and on a shared machine it drifts by tens of percent.
HOST_BOUND = (Kind.GENERATION, Kind.EAGER_OP)


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    groups = list(dict.fromkeys(case.group for case in all_cases(small=False)))
    add("--groups", nargs="+", choices=groups, metavar="GROUP", help=f"of {', '.join(groups)}")
    add("--only", nargs="+", metavar="WORD", help="a case's name, or else a part of several names")
    add("--peers", nargs="*", help=f"of {', '.join(PEERS)}")
    add(
        "--jobs",
        type=int,
        default=1,
        help="processes for each peer; with several, all cases compile at once and wait in memory",
    )
    add("--rounds", type=int, default=5, help="turns that peers take at a host-bound case")
    add("--previous", metavar="FOLDER", help="also run the torch-webgpu that is installed there")
    add("--json", type=Path, metavar="PATH", help="write the results here, after every case")
    add("--profile", action="store_true", help="print our GPU time by kernel and schedule")
    add("--small", action="store_true", help="shrink every case, to try the harness itself")
    add("--timeout", type=float, default=300, help="seconds for one case (default: %(default)s)")
    args = parser.parse_args()

    if args.peers is not None:
        args.peers = {name for word in args.peers for name in word.split(",")}
        if unknown := args.peers - set(PEERS):
            parser.error(f"no peer is called {min(unknown)}; there are {', '.join(PEERS)}")
    if args.previous:
        os.environ[PREVIOUS_FOLDER] = args.previous
    if min(args.jobs, args.rounds) < 1:
        parser.error("--jobs and --rounds must be 1 or more")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent}")

    cases = all_cases(args.small)
    names = [case.name for case in cases]
    chosen = {case.name for case in cases if case.group in (args.groups or ())}
    for word in args.only or ([] if args.groups else [""]):
        if not (matches := {word} if word in names else {name for name in names if word in name}):
            parser.error(f"no case matches {word}; there are {', '.join(names)}")
        chosen |= matches
    chosen |= {target.ceiling for name in chosen for target in TARGETS.get(name, [])}
    return args, [case for case in cases if case.name in chosen]


def runs(args: argparse.Namespace, peer: str, case: Case) -> bool:
    is_wanted = peer == OURS or peer in (rivals(case) if args.peers is None else args.peers)
    is_wanted |= peer == PREVIOUS and args.previous is not None
    return is_wanted and case.kind in PEERS[peer].kinds


def start(args: argparse.Namespace, process: PeerProcess, cases: list[Case]) -> str | Failure:
    """Starts one of a peer's processes, and has it compile its share of the cases."""
    settings = process.start()
    if not isinstance(settings, Failure):
        for case in cases:
            if case.kind in COMPILED_AHEAD or (args.jobs > 1 and case.kind is not Kind.FIRST_CALL):
                process.prepare(case)
    return settings


def share_out(args: argparse.Namespace, cases: list[Case]) -> dict[PeerProcess, list[Case]]:
    shares = {}
    for peer in PEERS:
        own = [case for case in cases if runs(args, peer, case)]
        own.sort(key=lambda case: case.kind not in COMPILED_AHEAD)
        for first in range(min(args.jobs, len(own))):
            shares[PeerProcess(peer, args.profile and peer == OURS, args.timeout)] = own[
                first :: args.jobs
            ]
    return shares


def in_turns(peers: list[PeerProcess], case: Case, rounds: int) -> dict[str, Measurement | Failure]:
    """Each peer's median round. They take turns, so that the host's busy spells hit all."""
    found: dict[str, list[Measurement | Failure]] = {peer.name: [] for peer in peers}
    for number in range(rounds):
        for peer in reversed(peers) if number % 2 else peers:
            found[peer.name].append(peer.measure(case, is_last=number + 1 == rounds))
    return {name: median(each) for name, each in found.items()}


def median(rounds: list[Measurement | Failure]) -> Measurement | Failure:
    measured = [each for each in rounds if isinstance(each, Measurement)]
    if len(measured) < len(rounds):
        return next(each for each in rounds if isinstance(each, Failure))
    return sorted(measured, key=lambda each: each.seconds)[len(measured) // 2]


def compare(
    args: argparse.Namespace, cases: list[Case], shares: dict[PeerProcess, list[Case]]
) -> bool:
    """Measures and reports, and returns whether every case ran correctly."""
    setup = {
        "host": f"{platform.platform()}, Python {platform.python_version()}",
        "torch": str(torch.__version__),
        "method": METHOD,
        "sizes": "shrunk by --small, so no figure counts" if args.small else "full",
    }
    print("Compiling...")
    # Compiling is most of the run, so the peers do it at once. Timing goes one at a time.
    with ThreadPoolExecutor(len(shares)) as pool:
        started = list(pool.map(lambda process: start(args, process, shares[process]), shares))
    present = []
    for process, settings in zip(shares, started, strict=True):
        if isinstance(settings, Failure):
            setup[process.name] = f"absent ({settings.error})"
        else:
            setup[process.name] = settings
            present.append(process)
    for key, value in setup.items():
        print(f"{key + ':':<13}{value}")

    results: Results = {case.name: {} for case in cases}
    table.print_heading()
    for case in cases:
        peers = [process for process in present if case in shares[process]]
        row = results[case.name] = in_turns(
            peers, case, args.rounds if case.kind in HOST_BOUND else 1
        )
        table.print_case(case, row)
        if args.profile and isinstance(ours := row.get(OURS), Measurement) and ours.profile:
            table.print_profile(ours)
        if args.json:
            write_json(args.json, setup, cases, results)
    table.print_verdicts(list(judge(cases, results)))

    failed = any(isinstance(result, Failure) for row in results.values() for result in row.values())
    return not failed and all(OURS in row for row in results.values())


def write_json(path: Path, setup: dict[str, str], cases: list[Case], results: Results) -> None:
    rows = {
        case.name: {
            "group": case.group,
            "shape": case.shape,
            "timed": case.kind.value,
            "tolerance": case.tolerance,
            "bytes_moved": case.bytes_moved,
            "flops": case.flops,
            "peers": results[case.name],
        }
        for case in cases
    }
    report = {"setup": setup, "cases": rows, "targets": list(judge(cases, results))}
    path.write_text(json.dumps(report, indent=1, default=asdict) + "\n")


def main() -> int:
    sys.stdout.reconfigure(line_buffering=True)
    args, cases = parse_arguments()
    shares = share_out(args, cases)
    try:
        return 0 if compare(args, cases, shares) else 1
    finally:
        with ThreadPoolExecutor(len(shares)) as pool:
            pool.map(PeerProcess.stop, shares)


if __name__ == "__main__":
    sys.exit(main())
