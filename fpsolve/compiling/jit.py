"""Cached compilation. Use this in place of numba's `cache=True`.

numba's own cache numbers its files through an index that racing jobs overwrite, and looks at one
source file only. This one is given to our functions alone, so a user's numba code keeps its own.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import numba
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from fpsolve.compiling import store
from fpsolve.compiling.fingerprint import fingerprint


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `numba.njit(cache=True, **options)`."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        return dispatcher if dispatcher is function else _with_cache(dispatcher, function, options)

    return decorate


def c_function(source: str, name: str, signature: str, **options: Any) -> Any:
    """The function `name` of a module's source, as by `numba.cfunc`."""
    # The module's name is part of each symbol's, and numba imports it to load the code.
    module = ModuleType("fpsolve_" + hashlib.sha256(source.encode()).hexdigest()[:32])
    sys.modules[module.__name__] = module
    exec(compile(source, f"<{module.__name__}>", "exec"), vars(module))
    function = getattr(module, name)
    compiled = CFunc(function, sigutils.normalize_signature(signature), {}, options)
    _with_cache(compiled, function, options).compile()
    return compiled


def _with_cache(target: Any, function: Any, options: dict[str, Any]) -> Any:
    cache, load_or_compile = _Cache(function, options), target.compile

    def compile_in_turn(*signature: Any) -> Any:
        with global_compiler_lock, cache.turns:  # released even if the compile fails
            return load_or_compile(*signature)

    target._cache, target.compile = cache, compile_in_turn
    return target


class _Cache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        self.turns = ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """After a miss, other processes wait for this one's compile."""
        context.refresh()
        name = self._name(signature, context.codegen())
        if (content := store.read(name)) is None:
            # A kernel's turn encloses those of the kernels that it calls, so none can deadlock.
            self.turns.enter_context(store.turn(name))
            if (content := store.read(name)) is None:
                return None
            self.turns.close()
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses that are this process's own
            store.write(self._name(signature, result.codegen), serialize.dumps(result._reduce()))

    def _name(self, signature: Any, codegen: Any) -> str:
        digest = fingerprint(self._function, self._options, signature, codegen.magic_tuple())
        return f"{self._function.__name__}-{digest}"
