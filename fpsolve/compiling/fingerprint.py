"""A name for a function's machine code, which changes with all that the code is made from.

It is read from the loaded objects, not from their files. So it follows a constant or a function
in from any module, ignores comments and neighbours, and stays true during an upgrade.
"""

import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config
from numba.core.dispatcher import Dispatcher
from numba.core.types import BaseTuple
from numba.core.typing.templates import Signature
from numba.extending import _Intrinsic

LIBRARIES = {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}  # known by their versions
SETTINGS = "BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT"


def fingerprint(function: Any, options: Any, signature: Any, processor: Any) -> str:
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(config, name) for name in SETTINGS]
    words = _Reader().words((versions, settings, processor, signature, options, function))
    return hashlib.sha256("\0".join(words).encode()).hexdigest()[:40]


class _Reader:
    def __init__(self) -> None:
        self._seen: dict[Any, int] = {}

    def words(self, value: Any) -> Iterator[str]:
        """A description that is the same in every process."""
        yield type(value).__name__
        match value:
            case Dispatcher():
                yield from self.words((value.targetoptions, value.py_func))
            case _Intrinsic():
                yield from self.words(value._defn)
            case Signature():
                yield from self.words((value.return_type, value.args))
            case BaseTuple():  # the type of a named tuple prints without its fields' names
                yield from self.words((getattr(value, "instance_class", None), value.types))
            case type():
                yield f"{value.__module__}.{value.__qualname__}"
                fields = [getattr(value, name, 0) for name in ("_fields", "_field_defaults")]
                yield from self.words(fields)
            case FunctionType() if not _is_library(value.__module__):
                yield from self._function(value)
            case CodeType():
                yield repr((value.co_code, value.co_exceptiontable, value.co_names))
                yield from self.words((value.co_argcount, value.co_varnames, value.co_consts))
            case ModuleType():
                yield value.__name__
            case np.ndarray():
                yield repr((value.dtype, value.shape, value.tobytes()))
            case dict():
                yield from self.words(sorted(value.items()))
            case set() | frozenset():
                yield from self.words(sorted(value, key=repr))
            case tuple() | list():
                yield f"{len(value)} {getattr(value, '_fields', '')}"
                for item in value:
                    yield from self.words(item)
            case _ if hasattr(value, "__qualname__"):  # its repr may hold an address
                yield f"{getattr(value, '__module__', '')}.{value.__qualname__}"
            case _:
                yield repr(value)

    def _function(self, function: FunctionType) -> Iterator[str]:
        if function in self._seen:
            yield str(self._seen[function])
            return
        self._seen[function] = len(self._seen)
        yield f"{function.__module__}.{function.__qualname__}"
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self.words((function.__code__, function.__defaults__, enclosed))
        yield from self._used(sorted(_names(function.__code__)), function.__globals__)

    def _used(self, names: list[str], scope: dict[str, Any]) -> Iterator[str]:
        for name in filter(scope.__contains__, names):
            value = scope[name]
            yield from self.words((name, value))
            if isinstance(value, ModuleType) and not _is_library(value.__name__):
                others = [other for other in names if other != name]  # modules may form a ring
                yield from self._used(others, vars(value))


def _names(code: CodeType) -> set[str]:
    """Of globals and of attributes, in nested functions too."""
    nested = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES
