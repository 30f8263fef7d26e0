"""A case in words: the equation as it was understood, the domain and the tasks."""

import operator
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from fpsolve.batch.case import Case
from fpsolve.batch.equation_tasks import EquationTasks
from fpsolve.batch.schema import CaseFile
from fpsolve.errors import place, shorten
from fpsolve.meshing.box import face_names
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.initial import Normal
from fpsolve.tasks.setting import Setting

GENERAL = "dX = b dt + sqrt(2 D) dW (Ito), so dq/dt = -div(b q) + sum_ij d_i d_j (D_ij q)"
MOST_SHOWN = 27  # all that six dimensions have
LARGEST_SHOWN = 1500  # operations in a formula that is written out


def describe(case: Case, symbolic: bool) -> str:
    """Writing out the drift needs SymPy, which is slow to import."""
    lines = _model(case.file) if case.file.model else {}
    if case.tasks is not None:
        lines |= _equation(case.tasks, symbolic, lines.get("energy E"))
    for name in case.studies:
        keys = getattr(case.file, name).given()
        lines[name] = shorten(", ".join(f"{key} {value}" for key, value in keys.items()), 2000)
    if "posterior" in case.studies:
        lines["posterior"] = "the evidence, moments, WAIC, WBIC and the predictive distribution"
    return "\n".join(f"{title:<13} {text}" for title, text in lines.items() if text)


def _model(file: CaseFile) -> dict[str, str]:
    assert file.model is not None
    given = {"prior": "flat"} | file.model.given()
    lines = {key: shorten(str(value), 2000) for key, value in sorted(given.items(), reverse=True)}
    return lines | {"energy E": "-beta * (the sum of the rows' log likelihoods) - log prior"}


def _equation(case: EquationTasks, symbolic: bool, energy: str | None) -> dict[str, str]:
    setting, equation = case.setting, case.setting.equation
    problem, diffusion = case.problem, equation.isotropic
    plain = equation.descends and equation.kT is None and not equation.kills
    lines = {
        "equation": "dq/dt = div(q grad E) + D lap q"
        if plain
        else GENERAL + " - k q" * equation.kills,
        "variables": ", ".join(equation.variables),
        "parameters": ", ".join(f"{name} = {x:.12g}" for name, x in equation.parameters.items()),
        "energy E": (energy or shorten(str(problem.energy), 2000))
        * (plain or equation.energy.constant != 0),
        "kT": f"{equation.kT:.12g}" if equation.kT else "",
        **(_derived(equation) if symbolic else {}),
        "diffusion D": f"{diffusion:.12g}" if diffusion else "",
        "killing k": shorten(str(problem.killing), 2000) * equation.kills,
        "flow": "driven in time"
        if equation.timed
        else "reversible"
        if equation.landscape
        else "irreversible",
    }
    lines |= _domain(setting)
    lines["periodic"] = ", ".join(equation.variables[axis] for axis in setting.region.periodic)
    for wall in equation.walls:
        given = (problem.boundary or {})[wall.name]
        facts = [wall.kind, *(f"{key} {given[key]}" for key in ("where", "rate") if key in given)]
        facts += [f"reinjects at {place(wall.reinject)}"] if wall.reinject is not None else []
        facets = sum(len(part.mesh.facet_groups[wall.key]) for part in setting.region.meshes)
        facts += [f"{facets} facet(s)"] * bool(facets)
        lines[f"wall {wall.name}"] = shorten(", ".join(facts), 2000)
    lines["other walls" if equation.walls else "walls"] = "reflecting"
    if case.times is not None or case.passage:
        start = setting.start
        if isinstance(start, Normal):
            lines["initial"] = f"a Gaussian around {place(start.mean)}"
        elif isinstance(start, Formula):
            lines["initial"] = (
                f"a density in proportion to {shorten(str(case.problem.initial), 2000)}"
            )
        else:
            lines["initial"] = f"a point mass at {place(start)}"
    if case.times is not None:
        lines["transient"] = (
            f"{len(case.times)} time(s), from {case.times[0]:g} to {case.times[-1]:g}"
        )
    lines["steady"] = (
        "solved" + ", and compared with the Gibbs density" * bool(equation.gibbs)
    ) * case.steady
    lines["spectrum"] = f"the {case.spectrum} slowest rate(s)" * bool(case.spectrum)
    lines["passage"] = "the time to leave, and the way" * case.passage
    if case.committor:
        lines["committor"] = shorten("from {a} to {b}".format(**case.committor), 2000)
    lines["tolerance"] = f"{case.numerics.tolerance:g}"
    if case.alone:
        lines["steady"] = "particles, until they have mixed" * case.steady
        lines["tolerance"] = f"none: there is no density, since {case.alone}"
    if case.particles:
        lines["particles"] = f"{case.particles[0].count:,}, with {case.particles[0].scheme} steps"
    return lines


def _domain(setting: Setting) -> dict[str, str]:
    equation, region = setting.equation, setting.region
    names, keys = face_names(equation.variables), {wall.key for wall in equation.walls}

    def extent(axes: Sequence[int]) -> str:
        return shorten(" x ".join(f"[{a:.6g}, {b:.6g}]" for a, b in region.ends[list(axes)]), 2000)

    def of(axes: Sequence[int]) -> str:
        return f" for {', '.join(equation.variables[axis] for axis in axes)}" * bool(region.parts)

    factors, cell_groups = [], []
    boundaries = [names[2 * axis + end] for axis, end in region.faces]
    for axes, mesh in region.meshes:
        kind = "curved " * (mesh.order > 1) + ("intervals", "triangles", "tetrahedra")[mesh.dim - 1]
        factors.append(
            f"{len(mesh.cells):,} {kind} in {mesh.pieces} piece(s), within {extent(axes)}{of(axes)}"
        )
        boundaries += [
            f"{name} ({len(rows)})" for name, rows in mesh.facet_groups.items() if name not in keys
        ]
        cell_groups += [f"{name} ({len(rows)})" for name, rows in mesh.cell_groups.items()]
    if boxed := np.flatnonzero(region.boxed).tolist():
        factors.append(f"the box {extent(boxed)}{of(boxed)}")
    return {
        "domain": "; times ".join(factors),
        "boundaries": ", ".join(boundaries),
        "cell groups": ", ".join(cell_groups),
    }


def _derived(equation: Equation) -> dict[str, str]:
    """b and D, as all the conventions leave them."""
    names = equation.variables
    formulas = {f"drift b_{name}": each for name, each in zip(names, equation.drift, strict=True)}
    for i, j in combinations_with_replacement(range(len(names)), 2):
        if equation.isotropic is None and (i == j or equation.diffusion[i, j].constant != 0):
            formulas[f"D_{names[i]}{names[j]}"] = equation.diffusion[i, j]
    found = {
        title: _written(formula, names) for title, formula in list(formulas.items())[:MOST_SHOWN]
    }
    return found | {"and": f"{len(formulas) - len(found)} more" * (len(found) < len(formulas))}


def _written(formula: Formula, variables: tuple[str, ...]) -> str:
    import sympy

    ones = [1] * (len(variables) + 1)
    if formula.fold([formula.root], ones, lambda _: 1, lambda _, n: 1 + sum(n))[0] > LARGEST_SHOWN:
        return "too long to show"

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
        "max_exponent": sympy.Max,
        "log1p": lambda a: sympy.log(1 + a),
        "expm1": lambda a: sympy.exp(a) - 1,
    }
    special |= dict.fromkeys(formula.graph.sums, sympy.Function("sum_over_rows"))
    for name, (spline, orders) in formula.graph.lookups.items():
        along = "".join(variable * order for variable, order in zip(variables, orders, strict=True))
        letter = "E" if spline.key == "equation.energy" else "D"
        special[name] = sympy.Function(f"d{letter}_d{along}" if along else letter)
    try:
        (expression,) = formula.fold(
            [formula.root],
            [sympy.Symbol(name, real=True) for name in (*variables, "t")],
            lambda x: sympy.Integer(x) if x.is_integer() and abs(x) < 100 else sympy.Float(x, 12),
            lambda name, arguments: (special.get(name) or getattr(sympy, name))(*arguments),
        )
    except (TypeError, ValueError, RecursionError):  # SymPy balks at NaN in a branch never taken
        return "too intricate to show"
    return shorten(str(expression).replace("**", "^"), 2000)
