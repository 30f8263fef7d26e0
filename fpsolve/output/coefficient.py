"""The learning coefficient in summary.json, and in the table and verdict that people read."""

import math
from dataclasses import asdict
from typing import Any

from fpsolve.learning.coefficient import Coefficient

NOTABLE = 0.01  # the chance from which another multiplicity is worth naming


def coefficient_record(found: Coefficient) -> dict[str, Any]:
    return {
        "value": found.value,
        "multiplicity": found.multiplicity,
        "uncertainty": found.uncertainty,
        "multiplicity_in_doubt": found.multiplicity_in_doubt,
        "multiplicity_chances": {str(m): p for m, p in found.multiplicity_chances.items()},
        "log_n": found.log_n,
        "curve": found.curve and {name: x.tolist() for name, x in asdict(found.curve).items()},
        "notes": list(found.notes),
    }


def coefficient_table(found: Coefficient) -> list[list[str]]:
    value, uncertainty = _rounded(found)
    columns = {"lambda": value, "uncertainty": uncertainty, "multiplicity": str(found.multiplicity)}
    if found.log_n is not None:
        columns["its chance"] = f"{found.multiplicity_chances[found.multiplicity]:.2f}"
        columns["largest n"] = f"1e{found.log_n / math.log(10):.0f}"
    return [list(columns), list(columns.values())]


def coefficient_verdict(found: Coefficient) -> list[str]:
    value, uncertainty = _rounded(found)
    size = f"exactly {value}" if found.curve is None else f"{value} +- {uncertainty} (99%)"
    lines = [f"The learning coefficient is {size}, with multiplicity {found.multiplicity}."]
    chances = [f"{p:.0%} for {m}" for m, p in found.multiplicity_chances.items() if p >= NOTABLE]
    if found.multiplicity_in_doubt and chances:
        lines.append(f"The multiplicity is in doubt: its chances are {', '.join(chances)}.")
    return [*lines, *found.notes]


def _rounded(found: Coefficient) -> tuple[str, str]:
    """The value and its uncertainty, to two digits of that."""
    if not found.uncertainty:
        return f"{found.value:.12g}", "0"
    digits = max(1 - math.floor(math.log10(found.uncertainty)), 0)
    return f"{found.value:.{digits}f}", f"{found.uncertainty:.{digits}f}"
