"""Prints the rows from worst to best, and the geometric means."""

import statistics
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from comparison import table
from comparison.peers import OURS, OURS_EAGER
from comparison.results import Failure, Measurement, Results

from .rows import MEAN_TARGETS, Row


@dataclass(frozen=True)
class Line:
    """One row on one peer. Its ratio is the baseline's time over its own, if both are known."""

    row: Row
    peer: str
    ratio: float | None

    @property
    def name(self) -> str:
        return f"{self.row.name} (eager)" if self.peer == OURS_EAGER else self.row.name


def lines_of(rows: list[Row], results: Results, baseline: str, peer: str) -> list[Line]:
    def ratio(row: Row) -> float | None:
        own, other = (results[row.name].get(each) for each in (peer, baseline))
        is_known = isinstance(own, Measurement) and isinstance(other, Measurement)
        return other.seconds / own.seconds if is_known else None

    return [Line(row, peer, ratio(row)) for row in rows if peer in results[row.name]]


def figure(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def print_rows(rows: list[Row], results: Results, baseline: str, others: list[str]) -> None:
    ours = [line for peer in (OURS, OURS_EAGER) for line in lines_of(rows, results, baseline, peer)]
    rivals = [
        {line.row.name: line.ratio for line in lines_of(rows, results, baseline, peer)}
        for peer in others
    ]
    headings = ["ratio", "target", "ms", f"{baseline} ms", "kernels", "memory", "error", *others]
    print(f"\n{'row':<32}" + "".join(f"{heading:>9}" for heading in headings))
    for line in sorted(ours, key=lambda line: line.ratio or 0):
        if line.ratio is None:
            continue
        own, other = (results[line.row.name][each] for each in (line.peer, baseline))
        cells = [
            figure(line.ratio),
            figure(line.row.target if line.peer == OURS else None),
            figure(own.seconds * 1e3, ".3f"),
            figure(other.seconds * 1e3, ".3f"),
            str(own.warm_call.dispatches),
            figure(own.peak_bytes / other.peak_bytes if other.peak_bytes else None),
            figure(own.relative_error, ".0e"),
            *(figure(ratios.get(line.row.name)) for ratios in rivals),
        ]
        print(f"{line.name:<32}" + "".join(f"{cell:>9}" for cell in cells))


def print_mean(label: str, lines: list[Line], target: float | None = None) -> None:
    if not (known := [line for line in lines if line.ratio is not None]):
        return
    worst = min(known, key=lambda line: line.ratio)
    mean = statistics.geometric_mean(line.ratio for line in known)
    lacking = f"; LACKS {len(lines) - len(known)} of {len(lines)}" * (len(known) < len(lines))
    print(
        f"{label:<32}{mean:>9.2f}{figure(target):>9}  {worst.ratio:.2f} {worst.row.name}{lacking}"
    )


def print_means(rows: list[Row], results: Results, baseline: str, others: list[str]) -> None:
    print(f"\n{'geometric mean':<32}{'ratio':>9}{'target':>9}  worst")
    for peer in OURS, OURS_EAGER, *others:
        lines = lines_of(rows, results, baseline, peer)
        for group in dict.fromkeys(row.group for row in rows):
            targets = dict(zip((OURS, OURS_EAGER), MEAN_TARGETS.get(group, ()), strict=False))
            own = [line for line in lines if line.row.group == group]
            print_mean(f"{peer}: {group}", own, targets.get(peer))
        print_mean(f"{peer}: all", lines)


def print_failures(results: Results) -> None:
    for name, by_peer in results.items():
        for peer, result in by_peer.items():
            if isinstance(result, Failure):
                print(f"FAILED {name} on {peer}: {result.error}")


def write_profiles(path: Path, rows: Iterable[Row], results: Results) -> None:
    with path.open("w", encoding="utf-8") as file, redirect_stdout(file):
        for row in rows:
            for peer, result in results[row.name].items():
                if isinstance(result, Measurement) and result.profile:
                    print(f"\n{row.name} {row.shape} on {peer}: {result.seconds * 1e3:.3f} ms")
                    table.print_profile(result)
