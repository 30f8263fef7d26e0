"""A case in words: the equation as it was understood, the domain and the tasks."""

import operator
from collections.abc import Callable
from typing import Any

from fpsolve.batch.case import Case
from fpsolve.errors import place, shorten
from fpsolve.meshing.box import face_names
from fpsolve.problem.formula import Formula
from fpsolve.problem.initial import Normal
from fpsolve.problem.problem import Equation

LARGEST_SHOWN = 300  # operations in an energy whose drift is written out


def describe(case: Case, symbolic: bool) -> str:
    """Writing out the drift needs SymPy, which is slow to import."""
    setting, equation = case.setting, case.setting.equation
    lines = {
        "equation": "dq/dt = div(q grad E) + D lap q, with no flux through the walls",
        "variables": ", ".join(equation.variables),
        "parameters": ", ".join(f"{name} = {x:.12g}" for name, x in equation.parameters.items()),
        "energy E": shorten(str(case.problem.energy), 2000),
        **(_drift(equation) if symbolic else {}),
        "diffusion D": f"{equation.diffusion:.12g}",
    }
    box = " x ".join(f"[{lower:.6g}, {upper:.6g}]" for lower, upper in setting.region.ends)
    if (mesh := setting.region.mesh) is None:
        lines |= {
            "domain": f"the box {box}",
            "boundaries": ", ".join(face_names(equation.variables)),
        }
    else:
        kind = "curved " * (mesh.order > 1) + ("intervals", "triangles", "tetrahedra")[mesh.dim - 1]
        lines["domain"] = f"{len(mesh.cells):,} {kind} in {mesh.pieces} piece(s), within {box}"
        for title, groups in (("boundaries", mesh.facet_groups), ("cell groups", mesh.cell_groups)):
            lines[title] = ", ".join(f"{name} ({len(rows)})" for name, rows in groups.items())
    if case.times is not None:
        start = setting.start
        if isinstance(start, Normal):
            lines["initial"] = f"a Gaussian around {place(start.mean)}"
        elif isinstance(start, Formula):
            lines["initial"] = (
                f"a density in proportion to {shorten(str(case.problem.initial), 2000)}"
            )
        else:
            lines["initial"] = f"a point mass at {place(start)}"
        lines["transient"] = (
            f"{len(case.times)} time(s), from {case.times[0]:g} to {case.times[-1]:g}"
        )
    lines["steady"] = "solved, and compared with exp(-E/D)/Z" * case.steady
    lines["tolerance"] = f"{case.numerics.tolerance:g}"
    if case.particles:
        lines["particles"] = f"{case.particles[0].count:,}, with {case.particles[0].scheme} steps"
    return "\n".join(f"{title:<13} {text}" for title, text in lines.items() if text)


def _drift(equation: Equation) -> dict[str, str]:
    import sympy

    energy, ones = equation.energy, [1] * len(equation.variables)
    if (
        energy.fold([energy.root], ones, lambda _: 1, lambda _, sizes: 1 + sum(sizes))[0]
        > LARGEST_SHOWN
    ):
        return {"drift b": "-grad E, which is too long to show"}

    def indicator(condition: Any) -> Any:
        return sympy.Piecewise((1, condition), (0, True))

    special: dict[str, Callable[..., Any]] = {
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "/": operator.truediv,
        "^": operator.pow,
        "^n": operator.pow,
        "negate": operator.neg,
        "<0": lambda a: indicator(a < 0),
        "<=0": lambda a: indicator(a <= 0),
        "==0": lambda a: indicator(sympy.Eq(a, 0)),
        "where": lambda a, b, c: sympy.Piecewise((b, sympy.Ne(a, 0)), (c, True)),
        "abs": sympy.Abs,
        "min": sympy.Min,
        "max": sympy.Max,
        "log1p": lambda a: sympy.log(1 + a),
        "expm1": lambda a: sympy.exp(a) - 1,
    }
    symbols = [sympy.Symbol(name, real=True) for name in equation.variables]
    try:
        (expression,) = energy.fold(
            [energy.root],
            symbols,
            lambda x: sympy.Integer(x) if x.is_integer() and abs(x) < 100 else sympy.Float(x, 12),
            lambda name, arguments: (special.get(name) or getattr(sympy, name))(*arguments),
        )
        slopes = [-expression.diff(symbol) for symbol in symbols]
    except (TypeError, ValueError, RecursionError):  # SymPy balks at NaN in a branch never taken
        return {"drift b": "-grad E"}
    texts = [shorten(str(slope).replace("**", "^"), 2000) for slope in slopes]
    return {f"drift b_{name}": text for name, text in zip(equation.variables, texts, strict=True)}
