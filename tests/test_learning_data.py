"""Data files as people save them."""

import numpy as np
import pytest

import fpsolve as fp

CLEAN = [[-0.5, 1.25], [0.75, 2.5], [1.5, 0.125]]


def read(folder, text, mean="a*x"):
    (folder / "rows.csv").write_text(text, newline="")
    model = fp.Model(
        support={"a": (0, 1)}, mean=mean, noise=1, response="y", data=folder / "rows.csv"
    )
    return model.sample("posterior").whole.rows


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n-0.5,1.25\n0.75,2.5\n1.5,0.125\n",
        "\ufeffX;Y\r\n-0,5;1,25\r\n;\r\n0,75;2,5\r\n1,5;0,125\r\n",
        "Run of Monday\n\nname,Y (V),x,note\nA,1.25,-0.5,ok\nB,2.5,0.75,\nC,0.125,1.5,late\n",
        "# x y\n-0.5 1.25\n0.75 2.5\n1.5 0.125\n",
    ],
)
def test_messy_files(text, tmp_path):
    assert np.array_equal(read(tmp_path, text), CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,z\n1,2\n3,4\n", 'no column "y"'),
        ("1.5,2\n3,4\n", "no header"),
        ("x,y\n1,2\n3,\n5,6\n7,8\n", r'line 3, column 2 \("y"\): it is empty'),
        ("x,y\n1,2\n3,4\nfive,6\n7,8\n", r'line 4, column 1 \("x"\): "five" is not a number'),
        ("x,y\n1,2\n3,nan\n", r'line 3, column 2 \("y"\): nan is not a finite'),
        ("x,y,y\n1,2,3\n4,5,6\n", "ambiguous"),
        ("x,y\n1,2\n-3,4\n", r'line 3, column 1 \("x"\) = -3: the log likelihood is not finite'),
    ],
)
def test_bad_files(text, message, tmp_path):
    with pytest.raises(fp.InputError, match="model.data: rows.csv: .*" + message):
        read(tmp_path, text, "a*log(x)")


def test_bad_arrays():
    data = {"x": [1, 2], "y": [3, "many"]}
    model = fp.Model(support={"a": (0, 1)}, mean="a*x", noise=1, response="y", data=data)
    with pytest.raises(fp.InputError, match='row 2, column "y"'):
        fp.posterior(model)
