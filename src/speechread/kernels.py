"""Kernels: inner loops that numba compiles once and caches on disk. They allocate nothing and check no bounds."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import extending, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache

to_intp: Any = np.intp  # with one integer width, each kernel is compiled only once
to_uint32: Any = np.uint32  # for indexes: numba tests every signed index for wraparound

_COMPILE_LOCK_TIMEOUT = 60  # seconds to wait for another process that compiles the same kernel
_SOURCE_DIGESTS: dict[str, str] = {}  # by module name, for each module that uses a decorator of this one

# Without reference counts (_nrt), passing an array costs only its shape.
_compile: Any = partial(numba.njit, _nrt=False, error_model="numpy", forceinline=False, no_cfunc_wrapper=True)


def _apply_compiler(compiler: Callable[[Any], Any], function: Any) -> Any:
    """Return `compiler(function)`, and record the digest of the function's source file for the cache key."""
    if function.__module__ not in _SOURCE_DIGESTS:
        source = Path(function.__code__.co_filename).read_bytes()
        _SOURCE_DIGESTS[function.__module__] = hashlib.sha256(source).hexdigest()
    return compiler(function)


# Decorators for functions that only kernels call. A call copies the shapes of all the arrays in its tuple
# arguments, so the functions of inner loops are inlined.
subroutine = partial(_apply_compiler, _compile(no_cpython_wrapper=True))
inlined = partial(_apply_compiler, _compile(no_cpython_wrapper=True, forceinline=True))
intrinsic = partial(_apply_compiler, extending.intrinsic)


def find_kernel_dependencies(module_name: str) -> list[str]:
    """Return `module_name`, and the modules with compiled code that it transitively imports functions or types from."""
    dependencies = [module_name]
    for dependency in dependencies:  # grows during the iteration
        for value in list(vars(sys.modules[dependency]).values()):
            origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if origin in _SOURCE_DIGESTS and origin not in dependencies:
                dependencies.append(origin)
    return sorted(dependencies)


class _KernelSerializer(CompileResultCacheImpl):
    """Loads only what a call from Python needs."""

    def reduce(self, compile_result: Any) -> Any:
        """Omit the callees' environments. Only Python objects need them, and loading them imports scipy.linalg."""
        *state, _environments = super().reduce(compile_result)
        return *state, ()

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        """Defer parsing the bitcode, most of the loading time, until a kernel that calls this one is compiled."""
        (name, library_format, (object_code, bitcode)), descriptor, *state = payload
        library = name, library_format, (object_code, llvm.parse_assembly("").as_bitcode())
        target_context.codegen()._engine._defined_symbols.add(descriptor.llvm_cpython_wrapper_name)
        compile_result = super().rebuild(target_context, (library, descriptor, *state))
        compile_result.library._get_module_for_linking = partial(llvm.parse_bitcode, bitcode)
        return compile_result


class _KernelCache(FunctionCache):
    """Numba's cache checks only a function's own file, so it would run stale code after a subroutine changes elsewhere.

    It is also slower to load (benchmarks/run.sh plumbing).
    """

    _impl_class = _KernelSerializer

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load a kernel without initializing the compiler. On a miss, one process compiles and the others wait."""
        if (overload := self._load_overload(sig, target_context)) is None:
            from filelock import FileLock  # a warm start does not need this import

            lock_path = Path(self.cache_path, f"{self._impl.filename_base}.lock")
            self._compile_lock = FileLock(lock_path, _COMPILE_LOCK_TIMEOUT)
            with suppress(OSError):  # the lock only avoids duplicate compilation
                self._compile_lock.acquire()
            if (overload := self._load_overload(sig, target_context)) is not None:
                self._compile_lock.release()
        return overload

    def save_overload(self, sig: Any, data: Any) -> None:
        super().save_overload(sig, data)
        self._compile_lock.release()

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        digests = tuple(_SOURCE_DIGESTS[name] for name in find_kernel_dependencies(self._py_func.__module__))
        return super()._index_key(sig, codegen), digests


def kernel(function: Callable[..., Any]) -> Any:
    """Decorate a compiled function that Python may call. It runs without the GIL."""
    compiled = _apply_compiler(_compile(nogil=True), function)
    compiled._compilation_chain_init_hook = lambda: None  # it searches every installed package for numba extensions
    with suppress(RuntimeError):  # neither the package directory nor the user's cache directory is writable
        compiled._cache = _KernelCache(function)
    return compiled


@intrinsic
def prevent_inlining(_: Any) -> Any:
    """Stop LLVM from inlining the calling subroutine into its callers. This makes decoding about 5% faster."""

    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.void(), generate_code


@_compile(no_cpython_wrapper=True, forceinline=True, fastmath={"reassoc", "contract"})
def compute_dot_product(left: np.ndarray, right: np.ndarray) -> np.float32:
    """Sum in any order, which lets LLVM vectorize the loop. Only kernels call this."""
    total = np.float32(0)
    for index in range(len(left)):
        total += np.float32(left[index]) * np.float32(right[index])
    return total


def to_contiguous(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return `array` as a writable C-contiguous `dtype` array; numba would recompile a kernel for any other layout."""
    return np.require(array, dtype, ("C", "W"))
