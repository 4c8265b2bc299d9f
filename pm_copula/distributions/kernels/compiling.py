"""How the kernels are compiled, and cached on disk beside PyTensor's own functions."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numba
from llvmlite.binding import add_symbol
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from pytensor import config
from pytensor.link.numba.cache import compile_numba_function_src

Function = TypeVar("Function", bound=Callable)
Kernel: TypeAlias = Callable[..., Any]


def jit(function: Function) -> Function:
    """Let compiled code call a function. Called from Python, it stays plain Python."""
    # Numba links by name, so closures over different functions must not share one.
    for cell in function.__closure__ or ():
        function.__qualname__ += f"_{getattr(cell.cell_contents, '__qualname__', '')}"
    # Fast maths would undo the care taken over rounding.
    return register_jitable(error_model="numpy", fastmath=False)(function)


# As `jit`, for the steps of inner loops: passing their arrays would cost more than their sums.
inlined = register_jitable(error_model="numpy", fastmath=False, forceinline=True)


def _kernel_source() -> str:
    """Hash the files that can hold compiled code."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    compiled = (source for source in sources if b"@jit" in source or b"numba" in source)
    return sha256(b"".join(compiled)).hexdigest()


# The package may be upgraded while this process runs, so its files are read as they are imported.
_FIRST_SOURCE = _kernel_source()


@cache
def _source_at_import(module: str) -> tuple[str, str, bytes]:
    return _FIRST_SOURCE, _kernel_source(), Path(inspect.getfile(sys.modules[module])).read_bytes()


@cache
def fingerprint(kernel: Kernel, module: str) -> str:
    """Identify a kernel by its name, the kernels' source and that of the module that built it.

    Call it first while that module is imported.
    """
    identity = module, kernel.__qualname__, _source_at_import(module)
    return sha256(repr(identity).encode()).hexdigest()


@cache
def compiled(kernel: Kernel, module: str) -> Kernel:
    """Return a kernel that Python and Numba can both call, with writable C-ordered arrays."""
    key = fingerprint(kernel, module)
    name, arguments = f"kernel_{key[:16]}", ", ".join(inspect.signature(kernel).parameters)
    source = f"def {name}({arguments}): return kernel({arguments})"
    entry = compile_numba_function_src(source, name, globals() | {"kernel": kernel}, cache_key=key)
    return numba.njit(entry, cache=config.numba__cache, nogil=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]


def by_address(dispatcher: Any, ndims: Sequence[int]) -> Kernel:
    """Let Numba call a `compiled` kernel, on a tuple of arrays, without linking its code.

    Numba optimises linked code again in each caller, and PyTensor nests five of them: that would
    triple the time to compile a kernel. The address goes by a name, so callers can still be cached.
    Numba has no public way to do this, so pyproject.toml bounds its version and llvmlite's.
    """
    types = tuple(numba.types.Array(numba.float64, ndim, "C") for ndim in ndims)
    dispatcher.compile(types)
    result = dispatcher.overloads[types]
    name, returns = dispatcher.__name__, result.signature.return_type
    add_symbol(name, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        declared = convention.get_function_type(returns, types)
        callee = cgutils.get_or_insert_function(builder.module, declared, name)
        arrays = cgutils.unpack_tuple(builder, arguments[0])
        status, value = convention.call_function(builder, callee, returns, types, arrays)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return intrinsic(lambda context, arrays: (returns(numba.types.Tuple(types)), generate))
