"""Is the true error within the tolerance? A seeded study of random problems with known answers.

python benchmarks/accuracy.py --seeds 0:100 >> runs.jsonl     # one line a problem
python benchmarks/accuracy.py --table runs.jsonl
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from known_answers import draw, draw_flow

import fpsolve as fp


def attempt(seed: int, dim: int | None, memory: str, flows: bool) -> dict[str, Any]:
    known, began = (draw_flow if flows else draw)(seed, dim), time.process_time()
    try:
        densities, met = known.solve(memory=memory), True
    except fp.ToleranceError as error:
        densities, met = [error.result] if known.times is None else list(error.result), False
    return {
        "seed": seed,
        "dim": len(densities[0].mean),
        "met": met,
        "seconds": round(time.process_time() - began, 2),
        "tolerance": float(f"{known.tolerance:.3g}"),
        "true": round(max(map(known.error, densities)) / known.tolerance, 3),
        "estimate": round(
            max(density.error_estimate for density in densities) / known.tolerance, 3
        ),
        "unknowns": max(density.unknowns for density in densities),
        "kinds": known.kinds + " (steady)" * (known.times is None),
    }


def table(runs: list[dict[str, Any]]) -> str:
    lines = [
        "| | runs | exit 3 | within the tolerance | median error / tolerance | worst "
        "| median seconds | most |",
        "| --- " * 8 + "|",
    ]
    for label, dims in (("1D", [1]), ("2D", [2]), ("3D", [3]), ("4D", [4]), ("all", [1, 2, 3, 4])):
        if chosen := [run for run in runs if run["dim"] in dims]:
            ratios = np.array([run["true"] for run in chosen if run["met"]])
            seconds = [run["seconds"] for run in chosen]
            lines.append(
                f"| {label} | {len(chosen)} | {len(chosen) - len(ratios)} "
                f"| {(ratios <= 1).mean():.1%} | {np.median(ratios):.2f} | {ratios.max():.2f} "
                f"| {np.median(seconds):.2g} | {max(seconds):.3g} |"
            )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", default="1000:1201", help="start:stop or start:stop:step")
    parser.add_argument("--dim", type=int, help="only this dimension")
    parser.add_argument("--flows", action="store_true", help="linear drifts that are no gradients")
    parser.add_argument("--memory", default="10G")
    parser.add_argument("--table", type=Path, help="summarise these lines, and run nothing")
    args = parser.parse_args()
    if args.table:
        print(table([json.loads(line) for line in args.table.read_text().splitlines()]))
        return
    for seed in range(*map(int, args.seeds.split(":"))):
        print(json.dumps(attempt(seed, args.dim, args.memory, args.flows)), flush=True)


if __name__ == "__main__":
    main()
