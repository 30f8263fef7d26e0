import meshio
import numpy as np
import pytest

import fpsolve as fp


@pytest.fixture
def square(tmp_path):
    """The unit square, in four triangles."""
    points = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.4, 0.55, 0]])
    cells = [[n, (n + 1) % 4, 4] for n in range(4)]
    meshio.write(tmp_path / "square.vtu", meshio.Mesh(points, [("triangle", cells)]))
    return fp.Mesh(tmp_path / "square.vtu")
