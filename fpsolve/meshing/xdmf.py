"""XDMF's heavy arrays, of which each rank reads a slice."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from meshio.xdmf.main import XdmfReader
from numpy.typing import NDArray

from fpsolve.exchange import Route
from fpsolve.parallel import Comm, share

type Heavy = Mapping[str, NDArray[Any]]  # by the text that names each, as in mesh.h5:/points


def read_heavy(path: Path, comm: Comm) -> Heavy:
    """The HDF5 arrays that a file names, joined on rank 0; none, if it is not XDMF.

    After a failure on any rank there are none either. The ordinary reader then meets the fault, so
    the message does not depend on the number of ranks.
    """
    if path.suffix.lower() not in (".xdmf", ".xmf"):
        return {}
    try:
        slices = _slices(path, comm)
    except Exception:
        slices = {}
    listed = [(name, rows.shape[1:], rows.dtype) for name, rows in slices.items()]
    if any(theirs != listed for theirs in comm.allgather(listed)):
        return {}
    return {
        name: Route(comm, np.zeros(len(rows), np.int64)).forth(rows)
        for name, rows in slices.items()
    }


def read_xdmf(path: str, heavy: Heavy) -> Any:
    """With meshio's reader, which reads only the arrays that are not among the `heavy` ones."""
    reader = XdmfReader(path)
    ordinary = reader._read_data_item

    def read(item: ElementTree.Element, root: ElementTree.Element | None = None) -> Any:
        return heavy[name] if (name := _name(item)) in heavy else ordinary(item, root)

    reader._read_data_item = read
    return reader.read()


def _name(item: ElementTree.Element) -> str:
    is_heavy = item.get("Format") == "HDF" and "Reference" not in item.attrib
    return (item.text or "").strip() if is_heavy else ""


def _slices(path: Path, comm: Comm) -> Heavy:
    import h5py  # slow to import, and rarely needed

    found = {}
    for name in filter(None, map(_name, ElementTree.parse(path).iter("DataItem"))):
        file, inner = name.split(":")
        with h5py.File(path.resolve().parent / file, "r") as data:
            array = data[inner]
            if array.ndim and array.dtype.kind in "iuf" and array.dtype.itemsize <= 8:
                mine = share(len(array), comm)
                rows = array[mine.start : mine.stop]
                found[name] = rows.astype(float if rows.dtype.kind == "f" else np.int64, copy=False)
    return found
