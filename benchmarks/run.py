"""fpsolve beside its peers, on one core, in one run: `make benchmark`.

The contestants of a row take turns, and the best of each one's times counts. The exit status is 1
if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).parent / "peers"


class Row(NamedTuple):
    work: str
    ours: list[str]  # arguments of ours.py; the slowest of these counts
    peer: str
    theirs: list[str]  # commands; the quickest counts
    target: float  # how many times faster
    error: float | None = None
    repeats: int = 5


def variants(arguments: str) -> list[str]:
    return [arguments, f"{arguments} swapped", f"{arguments} rescaled"]


def generators(name: str) -> list[str]:
    return [f"particles.py numba-{bits} {name}" for bits in ("generator", "sfc64")]


ROWS = [
    Row("Euler step, double well", ["steps W2"], "numba", generators("W2"), 3),
    Row("Euler step, Mueller-Brown", ["steps MB"], "numba", generators("MB"), 4),
    Row("W2 to 1e-6, bare", ["W2 1e-6 bare"], "NGSolve", ["peer_ngsolve.py W2 1e-6"], 2, 1e-6),
    Row("W2 to 1e-4", variants("W2 1e-4"), "DOLFINx", ["peer_dolfinx.py W2 1e-4"], 3, 1e-4, 3),
    Row("W2 to 1e-4", variants("W2 1e-4"), "FiPy", ["peer_fipy.py W2 1e-4"], 10, 1e-4, 2),
    Row("W2 to 1e-4", variants("W2 1e-4"), "fplanck", ["peer_fplanck.py W2 1e-4"], 10, 1e-4, 2),
    Row("W2 to 1e-6", variants("W2 1e-6"), "NGSolve", ["peer_ngsolve.py W2 1e-6"], 1, 1e-6, 3),
    Row("W3 to 1e-3, bare", ["W3 1e-3 bare"], "NGSolve", ["peer_ngsolve.py W3 1e-3"], 3, 1e-3, 2),
    Row("W3 to 1e-3", variants("W3 1e-3"), "NGSolve", ["peer_ngsolve.py W3 1e-3"], 2, 1e-3, 2),
    Row(
        "W3 to 1e-3",
        variants("W3 1e-3"),
        "fpsolve on tetrahedra",
        ["ours.py W3 1e-3 tetrahedra"],
        1,
        1e-3,
        2,
    ),
]


def launch(command: str, peers: str = "") -> str:
    """The last line that a script prints. Some need the Python of the `peers`."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
    own = command.startswith(("ours", "peer_dolfinx", "reference"))
    arguments = [sys.executable if own else Path(peers).absolute(), *command.split()]
    printed = subprocess.check_output(arguments, cwd=FOLDER, env=os.environ | threads, text=True)
    return printed.strip().rpartition("\n")[2]


def measure(row: Row, peers: str) -> tuple[str, bool]:
    ours = [f"ours.py {arguments}" for arguments in row.ours]
    runs: dict[str, list[dict[str, Any]]] = {command: [] for command in ours + row.theirs}
    for _ in range(row.repeats):
        for command, results in runs.items():
            results.append(json.loads(launch(command, peers)))
    key, unit = ("ns_per_step", "ns") if row.error is None else ("cpu_s", "s")
    best = {command: min(run[key] for run in results) for command, results in runs.items()}
    mine, theirs = max(best[c] for c in ours), min(best[c] for c in row.theirs)
    error = max(run.get("error", 0) for command in ours for run in runs[command])
    met = theirs / mine >= row.target and error <= (row.error or 0)
    cells = [
        row.work,
        f"{mine:.2g} {unit}",
        f"{error:.1e}" if row.error else "",
        f"{row.peer}, {theirs:.2g} {unit}",
        f"{theirs / mine:.1f}x",
        f"{row.target:g}x" + " MISSED" * (not met),
    ]
    return f"| {' | '.join(cells)} |", met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--only", default="", help="only the rows with this text")
    args = parser.parse_args()
    rows = [row for row in ROWS if args.only in row.work]
    for name in ("W2", "W3"):
        needed = any(row.work.startswith(name) for row in rows)
        if needed and not (FOLDER / f"ref_{name}_modes.npz").exists():
            print(f"Computing the reference for {name}, which takes minutes, once.", flush=True)
            launch(f"reference.py {name}")
    print("| work | fpsolve | its error | peer | faster by | target |\n" + "| --- " * 6 + "|")
    verdicts = []
    for row in rows:
        line, met = measure(row, args.peers)
        print(line, flush=True)
        verdicts.append(met)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
