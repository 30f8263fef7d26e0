"""Tables in text files and arrays: the right values, or a message that names the cause."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fpsolve.errors import InputError
from fpsolve.problem import sheet
from fpsolve.problem.grid import array_grid, read_grid

PLAIN = "x,F\n-1.5,2.25\n0.5,inf\n2,-0.125\n"
BARE = PLAIN.removeprefix("x,F\n")


@pytest.fixture
def read(tmp_path):
    def read(text, dim=None):
        path = tmp_path / "fes.dat"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_grid(path, dim)

    return read


def table(*axes, form="{:.4f}"):
    """Rows of coordinates, a value and a derivative, and the array of the values."""
    points = np.meshgrid(*axes, indexing="ij")
    values = np.random.default_rng(0).normal(size=points[0].shape).round(3)
    columns = [column.ravel() for column in (*points, values, -values)]
    return [" ".join(map(form.format, row)) + "\n" for row in zip(*columns, strict=True)], values


def header(**axes):
    text = f"#! FIELDS {' '.join(axes)} file.free der\n"
    for name, settings in axes.items():
        for key, value in zip(("min", "max", "nbins", "periodic"), settings, strict=True):
            text += f"#! SET {key}_{name} {value}\n"
    return text


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        BARE,
        PLAIN.rstrip(),
        "\ufeff" + BARE,
        *(PLAIN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n,,\n", " # a b\n")),
        *(PLAIN.replace(",", separator) for separator in (" ", "\t", ";", "|", ", ", " \t ")),
        *(BARE.replace(",", separator).replace(".", ",") for separator in " \t;"),
        *(PLAIN.replace("inf", word) for word in ("Inf", "+INFINITY")),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "Energy at 300 K\nRuns,4\n\n" + PLAIN.replace("F\n", "F\nnm,kJ/mol\n"),
        "Free energy table\n" + BARE.replace(",", " "),
        PLAIN.replace("-", "\u2212"),
        '"x","F"\n"-1,5","2,25"\n"0,5","inf"\n"2","-0,125"\n',
        ",x,F,\n,-1.5,2.25,\n,0.5,inf,\n,2,-0.125,\n",
        "| x | F |\n|---|---|\n| -1.5 | 2.25 |\n| 0.5 | inf |\n| 2 | -0.125 |\n",
        "-0.15D+01 0.225d1\n5.0-001 inf\n2. -.125\n",
        'x,F,note\n-1.5,2.25,"well, left"\n0.5,inf,\n2,-0.125,nan\n',
        "-1.5 2.25 the left well\n0.5 inf\n2 -0.125\n",
        "2 -0.125\n-1.5 2.25\n0.5 inf\n2 -0.125\n",
        '# gmx wham\n@ title "PMF"\n' + BARE + "&\n@TYPE xy\n-1.5,1\n0.5,2\n2,3\n&\n",
    ],
)
def test_forms_of_one_table(read, text):
    grid = read(text)
    assert_array_equal(grid.axes, [[-1.5, 0.5, 2]])
    assert_array_equal(grid.values, [2.25, np.inf, -0.125])
    assert (grid.names, grid.periods) == (None, ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (PLAIN.encode("utf-16-le"), "UTF-8"),
        ("x;F\n1;1,234\n2;2,500\n", "line 2, column 2 .*thousands"),
        ("x;F\n0,5;1.234\n1,5;2\n", "line 2, column 2 .*thousands"),
        ("x;F\n-1,5;2,25\n0,5;1.234,5\n1,5;0,1\n", "line 3, column 2 .*thousands"),
        ("1 1\xa0234\n2 2\xa0500\n", "no rows|column 2"),
        ("x,F\n1,5,2,25\n2,5,3,75\n", "line 1 has 2 names"),
        (PLAIN + "3,1,234.5\n", "line 5 .* has 3 column"),
        (PLAIN + "3", "line 5 .* has 1 column"),
        (PLAIN + "Total,2.125\n", 'line 5, column 1 .*"Total" is not a number'),
        (PLAIN + ",2.125\n", "line 5, column 1 .*empty"),
        (PLAIN + "3,1_0\n", "line 5, column 2 .*not a number"),
        (PLAIN.replace("-1.5", "#N/A"), "line 2, column 1"),
        (PLAIN.replace("-1.5,2.25", "(1.5),(2.25)"), "line 2, column 1"),
        ("x,F,note\nn/a,2.25,a\n1,2,b\n2,3,c\n", "line 2, column 1"),
        (PLAIN.replace("inf", "NaN"), "line 3, column 2 .*it is nan"),
        (PLAIN.replace("inf", "-inf"), "line 3, column 2 .*it is -inf"),
        (PLAIN + "0.5,1\n", r"lines 3 and 5 give different values at \(0.5\)"),
        ("".join(f"{i} {i / 7:.6f}\n" for i in range(12))[:-3], "line 12 seems cut short"),
        (",x,F\n0,0.5,1\n1,0.7,2\n2,1.5,0\n", "column 1.*index=False"),
        ("0,0.5,1\n1,1.0,2\n2,1.5,0\n", "column 1.*index=False"),
        ("0,1\n" + BARE, "line 1 may be data"),
        ("4 300\n0.1 1\n0.2 2\n0.3 1\n0.4 5\n", "line 1 .*title"),
        ("2024,1\n" + PLAIN, "line 2, column 1"),
        ("energy,x\n1,2\n3,4\n", 'column 1 is headed "energy"'),
        ("x,y,F\n0.1,0.7,1\n0.4,0.2,2\n0.9,0.3,3\n", 'column 3 is headed "f"'),
        (BARE + "&\n7,1\n8,2\n", "line 5 begins a set on other nodes"),
        ("1 inf\n2 inf\n", "every value is inf"),
        ("1 2\n", "at least 2"),
        ("1\n2\n", "needs 2"),
        ("#! FIELDS time phi\n0 1\n1 2\n", "time series"),
        ("#! FIELDS a f\n#! SET min_a 0\n0 1\n1 2\n", "lacks .*max_a"),
        (header(a=("one", 1, 2, "false")) + "0 1\n1 2\n", "line 2: min_a"),
        (header(a=(0, 1, 2, "true")) + "0 1\n1 2\n", "two ends differ"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=f"^fes.dat: .*({message})"):
        read(text)


def test_sheet_serves_the_columns_that_are_asked_for(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("# run 3\nLabel;Time;x\n;s;nm\na;0,5;1\n\nb;1,5;2\n")
    data = sheet.read_sheet(path)
    assert data.names == ("Label", "Time", "x")
    assert data.comments == ((1, "# run 3"),)
    assert_array_equal(data.lines, [4, 6])
    assert_array_equal(data.columns([2, 1]), [[1, 0.5], [2, 1.5]])
    with pytest.raises(InputError, match="line 4, column 1"):
        data.columns([0])


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES", "MAX_CELLS"])
def test_size_limits(read, monkeypatch, limit):
    monkeypatch.setattr(sheet, limit, 3)
    with pytest.raises(InputError, match="Save fewer rows"):
        read(PLAIN)


def test_headings(read):
    assert read("Y,X,F\n0,0,1\n0,1,2\n1,0,3\n1,1,4\n").headings == ("y", "x")
    assert read("#r F\n1 2\n2 3\n").headings == ("r",)
    assert read(BARE).headings is None
    assert read("sep=,\n" + BARE).headings is None


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("form", ["{:.4f}", "{:g}", "{:.18e}"])
def test_shuffled_rounded_rows_give_even_nodes(read, dim, form):
    axes = [np.linspace(-1, 1, 7), np.linspace(0, 20, 4), np.array([0.1, 0.2, 0.45])][:dim]
    rows, values = table(*axes, form=form)
    grid = read("".join(np.random.default_rng(1).permutation(rows)))
    assert_array_equal(grid.values, values)
    for found, axis in zip(grid.axes, axes, strict=True):
        assert_array_equal(found, axis)


@pytest.mark.parametrize(("form", "noise"), [("{:.4f}", 6e-5), ("{:.17g}", 1e-9)])
def test_coordinates_that_differ_in_the_last_digit(read, form, noise):
    rng, x = np.random.default_rng(2), np.linspace(0, 1, 7)
    points = np.stack(np.meshgrid(x, x, indexing="ij"), -1).reshape(-1, 2)
    points += rng.uniform(-noise, noise, points.shape)
    grid = read("".join(f"{form} {form} {i}\n".format(*p) for i, p in enumerate(points)))
    assert_array_equal(grid.values.ravel(), np.arange(49))
    assert_allclose(grid.axes, [x, x], atol=2 * noise)


def test_a_damaged_grid_is_not_read_as_something_else(read):
    rows, _ = table([0.5, 1.5, 2.5], [1, 2, 3, 4])
    with pytest.raises(InputError, match=r"no row for \(1.5, 2\)"):
        read("".join(rows[:5] + rows[6:]))
    with pytest.raises(InputError, match="cut short"):
        read("".join(rows[::4]))
    with pytest.raises(InputError, match="different values"):
        read("".join(rows), 1)
    with pytest.raises(InputError, match="skewed"):
        read("".join(f"{i // 4 + i / 100} {i % 4} {i * i}\n" for i in range(16)))


@pytest.mark.parametrize("bins", [4, 3])  # as sum_hills and as DUMPGRID count
def test_plumed(read, bins):
    axes = [np.linspace(-np.pi, np.pi, 6, endpoint=False), np.linspace(0, 2 * np.pi, 4)]
    rows, values = table(*axes)
    top = header(**{"d1.x": ("-pi", "pi", 6, "true"), "t": (0, "2*pi", bins, "false")})
    text = top + "".join(rows)
    grid = read(text)
    assert (grid.names, grid.periods) == (("d1_x", "t_"), ((-np.pi, np.pi), None))
    assert_array_equal(grid.values, values)
    assert_array_equal(np.concatenate(grid.axes), np.concatenate(axes))
    with pytest.raises(InputError, match="header says 2D"):
        read(text, 1)
    with pytest.raises(InputError, match="line 34 begins a second grid"):
        read(text + text)
    for cut in (rows[:-4], [row for i, row in enumerate(rows) if i % 4 < 3]):
        with pytest.raises(InputError, match="cut short"):
            read(top + "".join(cut))


@pytest.mark.parametrize(("low", "high"), [("-3.14159", "3.14159"), ("-1pi", "+2pi/2")])
def test_a_period_with_both_ends(read, low, high):
    grid = read(header(a=(low, high, 3, "true")) + "-3.141593 1\n0 2\n3.141593 1\n")
    assert_array_equal(grid.axes, [[-np.pi, 0]])
    assert_array_equal(grid.values, [1, 2])


def test_arrays():
    values = np.arange(6.0).reshape(2, 3)
    grid = array_grid(values, ([0, 1], [5, 3, 2]))
    assert_array_equal(grid.axes[1], [2, 3, 5])
    assert_array_equal(grid.values, values[:, ::-1])
    for axis in ([0, 1], np.arange(2), [np.arange(2)], range(2)):
        assert_array_equal(array_grid([3, np.inf], axis).axes, [[0, 1]])


@pytest.mark.parametrize(
    ("values", "axes", "message"),
    [
        ([1, np.nan], [0, 1], r"at \(1\) is nan"),
        (np.ma.array([1, 2], mask=[0, 1]), [0, 1], "is nan"),
        ([1, 2, 3], [0, 2, 1], "strictly rise or fall"),
        (np.ones((3, 2)), ([0, 1], [0, 1, 2]), 'indexing="ij"'),
        (np.ones((2, 2)), np.meshgrid([0, 1], [0, 1]), "1D array"),
        ([1j, 2], [0, 1], "real numbers"),
        ([[1, 2], [3]], [0, 1], "real numbers"),
        ([1], [0], "at least 2"),
    ],
)
def test_refused_arrays(values, axes, message):
    with pytest.raises(InputError, match=message):
        array_grid(values, axes)
