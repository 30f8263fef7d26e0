import ctypes
import math
import operator

import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fpsolve as fp
from fpsolve.particles.codegen import compile_kernel
from fpsolve.particles.philox import BLOCK
from fpsolve.problem.formula import Formula
from fpsolve.problem.operations import FUNCTIONS
from fpsolve.tasks.setting import Setting

POINTS = np.random.default_rng(0).uniform(-2, 2, (BLOCK, 2))
PLAIN = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
    "<": operator.lt,
    ">=": operator.ge,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "min": min,
    "max": max,
    "abs": abs,
    "where": lambda a, b, c: b if a else c,
    "sign": lambda a: (a > 0) - (a < 0),
    "heaviside": lambda a: float(a > 0) if a else 0.5,
    "sech": lambda a: 1 / math.cosh(a),
    "ln": math.log,
    "mod": operator.mod,
}
ARITY = {"min": 2, "max": 2, "atan2": 2, "arctan2": 2, "hypot": 2, "pow": 2, "mod": 2, "where": 3}


def parse(text, **parameters):
    return Formula.parse(text, ["x", "y"], parameters, "energy")


def plain(name):
    return PLAIN.get(name) or getattr(math, name.replace("arc", "a"))


def combine(name, *parts):
    """A formula is a pair: its text, and a plain Python function of (x, y)."""
    texts = [text for text, _ in parts]
    text = f"{name}({', '.join(texts)})" if name in FUNCTIONS else f"({f' {name} '.join(texts)})"
    return text, lambda x, y: float(plain(name)(*(f(x, y) for _, f in parts)))


def constant(value):
    return f"({value})", lambda x, y: float(value)


X, Y = ("x", lambda x, y: x), ("y", lambda x, y: y)
formulas = st.recursive(
    st.sampled_from([X, Y, X, Y, *map(constant, [0, 1, 2, 3, -1, -2, 0.5, 1.7])]),
    lambda inner: st.one_of(
        st.builds(combine, st.sampled_from(list(PLAIN)[:9]), inner, inner),
        st.builds(combine, st.sampled_from(["min", "max", "hypot"]), inner, inner),
        st.builds(combine, st.sampled_from(["sin", "cos", "exp", "log", "tanh"]), inner),
        st.builds(combine, st.sampled_from(["sqrt", "abs", "cosh", "atan", "erf"]), inner),
        st.builds(combine, st.just("where"), inner, inner, inner),
    ),
    max_leaves=10,
)


def plain_values(function, points):
    def one(point):
        try:
            return function(*point)
        except (ValueError, ArithmeticError):
            return math.nan

    return np.array([one(point) for point in points.tolist()])


def compiled(formulas):
    kernel, x, out = compile_kernel(formulas), POINTS.T.copy(), np.empty((len(formulas), BLOCK))
    pointer = ctypes.POINTER(ctypes.c_double)
    kernel.function.ctypes(*(a.ctypes.data_as(pointer) for a in (x, out, kernel.constants)))
    return out.T


def check_every_form(text, function, with_kernel):
    formula, expected = parse(text), plain_values(function, POINTS)
    # Rounding decides the value where a step is hit exactly, so only stable points count.
    nearby = [plain_values(function, POINTS + 1e-6 * step) for step in [*np.eye(2), *-np.eye(2)]]
    with np.errstate(all="ignore"):
        slopes = np.column_stack([nearby[0] - nearby[2], nearby[1] - nearby[3]]) / 2e-6
        good = (np.abs(expected) < 1e3) & (np.abs(sum(nearby) - 4 * expected) < 1e-9)
    assert formula(POINTS)[good] == pytest.approx(expected[good], rel=1e-9, abs=1e-9)
    gradient = formula.gradient(POINTS)
    defined = good & np.isfinite(gradient).all(1)
    assert gradient[defined] == pytest.approx(slopes[defined], rel=1e-4, abs=1e-5)
    corners = np.array([[-1, -1], [1, -0.5], [0, 2]])
    for size in (1e-3, 0.3):
        low, high = formula.bounds(POINTS[:, None] + size * corners)
        assert ((low - 1e-9 <= expected) & (expected <= high + 1e-9))[good].all()
    if with_kernel:
        found = compiled([formula, *map(formula.partial, range(formula.dim))])
        assert found[good, 0] == pytest.approx(expected[good], rel=1e-9, abs=1e-9)
        assert found[defined, 1:] == pytest.approx(gradient[defined], rel=1e-9, abs=1e-9)
    return defined.sum()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(formulas)
def test_values_gradients_and_bounds_agree_with_plain_evaluation(formula):
    check_every_form(*formula, with_kernel=False)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(formulas, formulas, formulas)
def test_generated_kernels_agree_with_plain_evaluation(a, b, c):
    assume(check_every_form(*combine("+", combine("*", a, b), c), with_kernel=True))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_in_every_form(name):
    arguments = [combine("*", X, Y), combine("+", X, constant(0.3)), Y][: ARITY.get(name, 1)]
    assert check_every_form(*combine(name, *arguments), with_kernel=True) > 10


def test_derivatives_are_exact():
    x, y = sympy.symbols("x y")
    energy = sympy.exp(-x * y) * sympy.sin(x) ** 3 / (2 + y**2) ** sympy.Rational(3, 2)
    hessian = sympy.lambdify([x, y], sympy.hessian(energy, [x, y]))(*POINTS.T)
    assert parse(str(energy)).hessian(POINTS) == pytest.approx(hessian.T, rel=1e-12, abs=1e-14)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2", -9),
        ("2^3^2", 512),
        ("2**-x*8", 1),
        ("x - y - 1", 0),
        ("x/y/2", 0.75),
        ("1 < y < x", 1),
        ("1 < x < y", 0),
        ("(1 < x) < y", 1),
        ("not x > 5 and y == 2", 1),
        ("x != 3 or y <= 1", 0),
        ("max(1, x, y) + min(x, y)", 5),
        ("lambda*E + exp", 42.5),
        ("1e1 + .5 + 2. + 1E-1", 12.6),
        ("+x - -y\n + cos(pi)", 4),
        ("(" * 200 + "x" + ")" * 200, 3),
    ],
)
def test_precedence_and_names(text, value):
    formula = parse(text, **{"lambda": 6, "E": 7, "exp": 0.5})
    assert formula(np.array([3.0, 2.0])) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "unknown function"),
        ("x.real", "character 2"),
        ("2x", "an operator"),
        ("x(y)", "For a product"),
        ("kappa*x", '"kappa"'),
        ("Sin(x)", 'Did you mean "sin"'),
        ("sin(x, y)", "1 argument"),
        ("(x", "never closed"),
        ("x)", "character 2"),
        ("x +", "ends too early"),
        ("", "empty"),
        ("0,5*x", "character 2"),
        ("x*t", "time"),
        ("(" * 201 + "x" + ")" * 201, "deeper than 200"),
        ("-" * 300 + "x", "deeper than 200"),
        ("x+" * 60_000 + "x", "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, cause):
    with pytest.raises(fp.InputError, match=r"^energy: ") as refusal:
        parse(text)
    assert cause in str(refusal.value)


def test_a_long_formula_needs_no_recursion():
    formula = parse(" + ".join(f"{n}*x^2" for n in range(3000)))
    assert formula.gradient(np.array([1.0, 0.0])) == pytest.approx([3000 * 2999, 0])


def test_a_changed_parameter_compiles_nothing():
    first, second = (parse("a*x^2 + exp(-b*y)", a=a, b=2.0) for a in (2.0, 1.0))
    kernels = [compile_kernel([each.partial(0)]) for each in (first, second)]
    assert kernels[0].function is kernels[1].function
    assert compiled([second.partial(0), second.partial(1)]) == pytest.approx(
        second.gradient(POINTS)
    )


def setting(energy):
    return Setting(fp.Problem(energy=energy, diffusion=1, domain=fp.Box([(-1, 1), (-1, 1)])), None)


@pytest.mark.parametrize(
    ("energy", "cause"),
    [
        ("where(x > 0.1, 1, 0)", "jumps by 1 "),
        ("100*x^2 + 0.001*(x + y < 0.3)", "jumps by 0.001"),
        ("(x - 0.3)^2 + (y + 0.2)^2 < 1e-5", "jumps"),
        ("abs(x - 0.3) < 1e-5", "jumps"),
        ("abs(x)/x", "jumps"),
        ("x/sqrt(x^2)", "jumps"),
        ("sign(x*y - 0.1)", "jumps"),
        ("floor(3*x)", "jumps"),
        ("mod(x, 0.7)", "jumps"),
        ("atan2(y, x)", "jumps"),
        ("atan(1/(x - 0.2))", "jumps"),
        ("where(max(x, 0), 1, 0)", "jumps"),
        ("1/(x - 0.2)", "not finite"),
        ("tan(2*x)", "not finite"),
        ("log(x)", "not finite"),
        ("sqrt(x + 0.99999)", "not finite"),
        ("x + 9^9^9^9", "not finite"),
    ],
)
def test_unsound_energies_are_refused(energy, cause):
    with pytest.raises(fp.InputError, match=f"equation.energy: .*{cause}"):
        setting(energy)


@pytest.mark.parametrize(
    "energy",
    [
        "abs(x) + max(x, y)",
        "where(x > 0.3, (x - 0.3)^2, 0)",
        "(x > 0)*x",
        "where(x > 0, sqrt(x), 0)",
        "sqrt(x^2 + y^2)",
        "cos(4*atan2(y, x))",
        "where(x > 1, 5, 0) + where(y > 7, 1, 0)",
        "-log(1 + x)",
        "1/(1 + exp(x/0.0001))",
        "abs(mod(x, 0.5) - 0.25)",
    ],
)
def test_kinks_and_jumps_outside_are_fine(energy):
    assert np.isfinite(setting(energy).equation.drift(POINTS / 2.01)).all()
