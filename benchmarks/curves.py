"""The true error against the time, for fpsolve and its peers: `make benchmark-curves`.

It needs the references that `make benchmark` computes.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from run import launch

# For each case and contestant: the script, and the errors that it is asked for.
CURVES = {
    "W2": {
        "fpsolve, tolerance only": ("ours.py W2 {}", [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]),
        "fpsolve, bare": ("ours.py W2 {} bare", [1e-6]),
        "NGSolve": ("peer_ngsolve.py W2 {}", [1e-2, 1e-3, 1e-4, 1e-6]),
        "DOLFINx": ("peer_dolfinx.py W2 {}", [1e-2, 1e-3, 1e-4]),
        "FiPy": ("peer_fipy.py W2 {}", [1e-2, 1e-3, 1e-4]),
        "fplanck": ("peer_fplanck.py W2 {}", [1e-2, 1e-3, 1e-4]),
    },
    "W3": {
        "fpsolve, tolerance only": ("ours.py W3 {}", [1e-2, 1e-3, 1e-4]),
        "fpsolve, bare": ("ours.py W3 {} bare", [1e-3]),
        "NGSolve": ("peer_ngsolve.py W3 {}", [1e-2, 1e-3]),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("picture", type=Path)
    args, figure = parser.parse_args(), Figure((9, 3.6), layout="constrained")
    for axes, (case, curves) in zip(
        figure.subplots(1, 2, sharex=True), CURVES.items(), strict=True
    ):
        for name, (command, targets) in curves.items():
            runs = [json.loads(launch(command.format(each), args.peers)) for each in targets]
            axes.loglog(
                *([run[key] for run in runs] for key in ("cpu_s", "error")), "o-", label=name
            )
        axes.set(title=case, xlabel="CPU seconds", ylabel="relative L2 error")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False
    )
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
