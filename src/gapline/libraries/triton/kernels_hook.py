"""Describes launches of Triton's kernels, whose code has lines by default. It is a part of the probe."""

import sys
from collections.abc import Callable, Hashable
from functools import partial
from types import ModuleType
from typing import Any

Facts = dict[str, Any]

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion")


def install(jit: Any, watcher: Any) -> None:
    watcher.watch(jit.JITFunction, "run", partial(_look, watcher))


def give_lines(jit: Any, folder: object) -> None:
    """It has them already."""


def _look(watcher: Any, given: tuple[Any, ...], named: Facts, compiled: Any) -> tuple[Hashable, Callable[[], Any]]:
    if named["warmup"]:
        return None, lambda: None
    function, *values = given
    shapes = [value.shape for value in (*values, *named.values()) if hasattr(value, "shape")]
    return (id(compiled), *shapes), partial(_describe, watcher, function, values, named, compiled)


def _describe(watcher: Any, function: Any, values: list[Any], named: Facts, compiled: Any) -> Facts | None:
    code = function.fn.__code__
    if not (file := watcher.path_of(code.co_filename)):
        return None
    bound = function.signature.bind(*values, **{name: named[name] for name in function.arg_names if name in named})
    bound.apply_defaults()
    grid = named["grid"](dict(bound.arguments)) if callable(named["grid"]) else named["grid"]
    arrays, parameters = [], []
    for name, value in bound.arguments.items():
        if compiled.src.signature[name] == "constexpr":
            continue
        if hasattr(value, "data_ptr"):
            size = value.element_size()
            strides = [stride * size for stride in value.stride()]
            arrays.append(watcher.array(name, value.data_ptr(), value.shape, strides, value.dtype, size))
            value = value.data_ptr()
        parameters.append(value if isinstance(value, float) else int(value))
    return {
        "kind": "triton",
        "entry": compiled.name,
        "defined": (file, code.co_firstlineno),
        "grid": [int(length) for length in (*grid, 1, 1)[:3]],
        "block": [32 * compiled.metadata.num_warps, 1, 1],
        "shared_bytes": compiled.metadata.shared,
        "cooperative": bool(getattr(compiled.metadata, "launch_cooperative_grid", False)),
        "local_bytes": 4 * compiled.n_spills,
        "parameters": parameters,
        "arrays": arrays,
        "code": partial(code_of, function, compiled),
    }


def code_of(function: Any, compiled: Any, may_compile: bool = True) -> Facts:
    source = compiled.src
    constants = {function.arg_names[at[0]]: getattr(value, "value", value) for at, value in source.constants.items()}
    recipe = {
        "python": sys.executable,
        "path": sys.path,
        "name": function.fn.__name__,
        "module": _as_module(function),
        "signature": source.signature,
        "constants": {name: _written(value) for name, value in constants.items()},
        "attributes": [[at[0], attributes] for at, attributes in source.attrs.items()],
        "options": {name: getattr(compiled.metadata, name) for name in _OPTIONS if hasattr(compiled.metadata, name)},
        "capability": compiled.metadata.target.arch,
    }
    return {"ptx": compiled.asm["ptx"], "cubin": compiled.asm["cubin"], "ttir": compiled.asm["ttir"], "recipe": recipe}


def _written(value: Any) -> str:
    """As Python, for a module that has imported triton.language."""
    language = sys.modules["triton.language"]
    if isinstance(value, language.constexpr):
        return f"triton.language.constexpr({_written(value.value)})"
    return f"triton.language.dtype({value.name!r})" if isinstance(value, language.dtype) else repr(value)


def _as_module(function: Any) -> str:
    """The kernel and what it uses, as source that another process can compile without running the user's program."""
    lines, pending, done = ["import triton, triton.language"], [(function.fn.__name__, function)], set()
    definitions = []
    while pending:
        name, value = pending.pop()
        if name in done:
            continue
        done.add(name)
        if isinstance(value, ModuleType):
            lines += [f"import {value.__name__} as {name}"] * value.__name__.startswith(("triton", "math"))
        elif getattr(value, "__module__", "").startswith("triton.language") and hasattr(value, "__name__"):
            lines.append(f"from {value.__module__} import {value.__name__} as {name}")
        elif hasattr(value, "src") and hasattr(value, "fn"):
            definitions.append(f"@triton.jit\n{value.src}\n{name} = {value.fn.__name__}")
            scope = value.fn.__globals__
            pending += [(used, scope[used]) for used in ("tl", *value.fn.__code__.co_names) if used in scope]
        elif isinstance(value, int | float | str) or type(value).__module__.startswith("triton.language"):
            lines.append(f"{name} = {_written(value)}")
    return "\n".join([*lines, *definitions, ""])
