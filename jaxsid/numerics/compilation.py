"""Where compiled programs run, and how long they are kept."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
KEPT = 16
_from_host = ContextVar("from_host", default=False)


@contextmanager
def on_host() -> Iterator[None]:
    """Run on the CPU, as long chains of tiny steps should: a GPU is sent each step by the host.

    In here a `stage` may be called only from Python or from another stage.
    """
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = None  # `JAX_PLATFORMS` has left the CPU out.
    with jax.default_device(device), _calling(from_host=True):
        yield


@contextmanager
def _calling(from_host: bool) -> Iterator[None]:
    token = _from_host.set(from_host)
    try:
        yield
    finally:
        _from_host.reset(token)


@functools.cache
def quick_options() -> dict[str, bool]:
    """XLA's older code generator compiles small programs in half the time, where it exists."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def stage(function: Callable[..., Value], **options: Any) -> Callable[..., Value]:
    """`jax.jit` for a step of the search. Only an outermost `jit` can take compiler options."""
    nested = jax.jit(function, **options)
    quick = functools.cache(lambda: jax.jit(function, compiler_options=quick_options(), **options))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Value:
        if not _from_host.get():
            return nested(*args, **kwargs)
        with _calling(from_host=False):
            return quick()(*args, **kwargs)

    return call


def jit_recent(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """`filter_jit` for a function that returns arrays, keeping only the last `KEPT` models.

    A solver's program takes hundreds of memory mappings, and Linux allows a process 65,530. JAX
    keeps thousands of programs, so a loop over a few hundred models would abort the process.
    """

    @functools.lru_cache(KEPT, typed=True)
    def compiled(structure: Any, *static: Hashable) -> Callable[[list], Value]:
        # JAX holds a program for as long as its function lives, so each gets a function of its own.
        def of_arrays(arrays: list) -> Value:
            args, kwargs = jax.tree.unflatten(structure, eqx.combine(arrays, list(static)))
            return function(*args, **kwargs)  # pyright: ignore[reportCallIssue]

        of_arrays.__name__ = function.__name__
        return jax.jit(of_arrays)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays, static = eqx.partition(leaves, eqx.is_array)
        return compiled(structure, *static)(arrays)

    return call
