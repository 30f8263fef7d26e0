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
from fpsolve.problem.problem import Problem
from fpsolve.tasks.setting import Setting

GRADIENT_FLOW = "dq/dt = div(q grad E) + D lap q"
GENERAL = "dX = b dt + sqrt(2 D) dW (Ito), so dq/dt = -div(b q) + sum_ij d_i d_j (D_ij q)"
MOST_SHOWN = 27  # all that six dimensions have
LARGEST_SHOWN = 1500  # operations in a formula that is written out
LONGEST_TEXT = 2000

type Lines = dict[str, str]  # by their titles; an empty one is left out


def describe(case: Case, symbolic: bool) -> str:
    """Writing out the drift needs SymPy, which is slow to import."""
    lines = _model(case.file) if case.file.model else {}
    if case.tasks is not None:
        setting, problem = case.tasks.setting, case.tasks.problem
        lines |= _equation(setting, problem, symbolic, lines.get("energy E"))
        lines |= _domain(setting) | _walls(setting, problem) | _tasks(case.tasks)
    for name in case.studies:
        keys = getattr(case.file, name).given()
        lines[name] = _cut(", ".join(f"{key} {value}" for key, value in keys.items()))
    if "posterior" in case.studies:
        lines["posterior"] = "the evidence, moments, WAIC, WBIC and the predictive distribution"
    return "\n".join(f"{title:<13} {text}" for title, text in lines.items() if text)


def _model(file: CaseFile) -> Lines:
    assert file.model is not None
    given = {"prior": "flat"} | file.model.given()
    lines = {key: _cut(value) for key, value in sorted(given.items(), reverse=True)}
    return lines | {"energy E": "-beta * (the sum of the rows' log likelihoods) - log prior"}


def _equation(setting: Setting, problem: Problem, symbolic: bool, energy: str | None) -> Lines:
    """`energy` stands for a model's, which is not typed."""
    equation = setting.equation
    plain = equation.descends and equation.kT is None and not equation.kills
    general = f"{GENERAL} - k q" if equation.kills else GENERAL
    has_energy = plain or equation.energy.constant != 0
    return {
        "equation": GRADIENT_FLOW if plain else general,
        "variables": ", ".join(equation.variables),
        "parameters": ", ".join(f"{name} = {x:.12g}" for name, x in equation.parameters.items()),
        "energy E": (energy or _cut(problem.energy)) if has_energy else "",
        "kT": f"{equation.kT:.12g}" if equation.kT else "",
        **(_derived(equation) if symbolic else {}),
        "diffusion D": f"{equation.isotropic:.12g}" if equation.isotropic else "",
        "killing k": _cut(problem.killing) if equation.kills else "",
        "flow": _flow(equation),
    }


def _flow(equation: Equation) -> str:
    if equation.timed:
        return "driven in time"
    return "reversible" if equation.landscape else "irreversible"


def _walls(setting: Setting, problem: Problem) -> Lines:
    equation, region = setting.equation, setting.region
    lines = {"periodic": ", ".join(equation.variables[axis] for axis in region.periodic)}
    for wall in equation.walls:
        given = (problem.boundary or {})[wall.name]
        facts = [wall.kind, *(f"{key} {given[key]}" for key in ("where", "rate") if key in given)]
        if wall.reinject is not None:
            facts.append(f"reinjects at {place(wall.reinject)}")
        if facets := sum(len(part.mesh.facet_groups[wall.key]) for part in region.meshes):
            facts.append(f"{facets} facet(s)")
        lines[f"wall {wall.name}"] = _cut(", ".join(facts))
    lines["other walls" if equation.walls else "walls"] = "reflecting"
    return lines


def _initial(setting: Setting, problem: Problem) -> str:
    start = setting.start
    if isinstance(start, Normal):
        return f"a Gaussian around {place(start.mean)}"
    if isinstance(start, Formula):
        return f"a density in proportion to {_cut(problem.initial)}"
    return f"a point mass at {place(start)}"


def _tasks(case: EquationTasks) -> Lines:
    lines, times = {}, case.times
    if times is not None or case.passage:
        lines["initial"] = _initial(case.setting, case.problem)
    if times is not None:
        lines["transient"] = f"{len(times)} time(s), from {times[0]:g} to {times[-1]:g}"
    if case.steady and case.alone:
        lines["steady"] = "particles, until they have mixed"
    elif case.steady:
        gibbs = case.setting.equation.gibbs
        lines["steady"] = "solved, and compared with the Gibbs density" if gibbs else "solved"
    if case.spectrum:
        lines["spectrum"] = f"the {case.spectrum} slowest rate(s)"
    if case.passage:
        lines["passage"] = "the time to leave, and the way"
    if case.committor:
        lines["committor"] = _cut("from {a} to {b}".format(**case.committor))
    if case.alone:
        lines["tolerance"] = f"none: there is no density, since {case.alone}"
    else:
        lines["tolerance"] = f"{case.numerics.tolerance:g}"
    if case.particles:
        simulator = case.particles[0]
        lines["particles"] = f"{simulator.count:,}, with {simulator.scheme} steps"
    return lines


def _domain(setting: Setting) -> Lines:
    equation, region = setting.equation, setting.region
    names, keys = face_names(equation.variables), {wall.key for wall in equation.walls}

    def extent(axes: Sequence[int]) -> str:
        return _cut(" x ".join(f"[{a:.6g}, {b:.6g}]" for a, b in region.ends[list(axes)]))

    def of(axes: Sequence[int]) -> str:
        variables = ", ".join(equation.variables[axis] for axis in axes)
        return f" for {variables}" if region.parts else ""

    factors, cell_groups = [], []
    boundaries = [names[2 * axis + end] for axis, end in region.faces]
    for axes, mesh in region.meshes:
        kind = ("intervals", "triangles", "tetrahedra")[mesh.dim - 1]
        if mesh.order > 1:
            kind = f"curved {kind}"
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


def _derived(equation: Equation) -> Lines:
    """b and D, as all the conventions leave them."""
    names = equation.variables
    formulas = {f"drift b_{name}": each for name, each in zip(names, equation.drift, strict=True)}
    for i, j in combinations_with_replacement(range(len(names)), 2):
        if equation.isotropic is None and (i == j or equation.diffusion[i, j].constant != 0):
            formulas[f"D_{names[i]}{names[j]}"] = equation.diffusion[i, j]
    found = {
        title: _written(formula, names) for title, formula in list(formulas.items())[:MOST_SHOWN]
    }
    if len(formulas) > MOST_SHOWN:
        found["and"] = f"{len(formulas) - MOST_SHOWN} more"
    return found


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
    return _cut(str(expression).replace("**", "^"))


def _cut(shown: object) -> str:
    return shorten(str(shown), LONGEST_TEXT)
