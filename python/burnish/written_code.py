"""Unsloth's helpers for rewards that run a function which the model has written.

They stop the accidents and the cheap tricks of a model in training. They are no sandbox: the function runs in
this process, and may take all its memory.
"""

import __future__

import ast
import builtins
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .errors import InputError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# These only compute.
_MODULES = "bisect collections copy fractions functools heapq itertools math random re statistics typing"
_WITHHELD = "open input exec eval compile breakpoint exit quit help globals locals vars getattr setattr"
_OF_FRAMES = ("gi_", "cr_", "ag_", "tb_", "f_back", "f_builtins", "f_globals", "f_locals")
_SECONDS_BETWEEN_ALARMS = 0.05


def check_python_modules(code: str) -> tuple[bool, dict[str, Any]]:
    """Whether the code imports only the standard library, and what it imports. It runs nothing."""
    found: dict[str, Any] = {"stdlib": [], "non_stdlib": [], "relative_imports": 0}
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return False, {"error": f"{type(error).__name__}: {error}", **found}
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in froms if node.level == 0]
    for name in sorted({name.partition(".")[0] for name in names}):
        found["stdlib" if name in sys.stdlib_module_names else "non_stdlib"].append(name)
    found["relative_imports"] = sum(node.level > 0 for node in froms)
    return not found["non_stdlib"] and not found["relative_imports"], found


def _import(name: str, *scope_and_names: Any) -> Any:
    if name.partition(".")[0] not in _MODULES.split():
        raise ImportError(f"the function may not import {name}. It may import {', '.join(_MODULES.split())}")
    return builtins.__import__(name, *scope_and_names)


def create_locked_down_function(code: str) -> Callable[..., Any]:
    """The one function in `code`. It sees none of the script's names, and has no files, `eval` or `os`."""
    tree = ast.parse(code)
    if len(tree.body) != 1 or not isinstance(definition := tree.body[0], ast.FunctionDef):
        raise InputError("the code must be one function, with its imports and helpers inside it")
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr.startswith(("_", *_OF_FRAMES)):
            raise InputError(f"the function may not use the attribute {node.attr}, which leads out of it")
    given = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
    if definition.decorator_list or any(
        isinstance(node, ast.Call) for one in given for node in ast.walk(one)
    ):
        raise InputError(
            "the function may have no decorator and no call in a default, which would run at once"
        )
    known = {
        name: value
        for name, value in vars(builtins).items()
        if name not in _WITHHELD.split() and name[0] != "_"
    }
    scope: dict[str, Any] = {
        "__builtins__": known | {"__import__": _import, "__build_class__": builtins.__build_class__},
        "__name__": "written",
    }
    exec(compile(tree, "<the model's code>", "exec", __future__.annotations.compiler_flag), scope)
    function: Callable[..., Any] = scope[definition.name]
    return function


def execute_with_time_limit(
    seconds: float,
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """A decorator. A call that takes longer raises TimeoutError, even if it catches that itself."""
    if not seconds > 0:
        raise InputError(f"execute_with_time_limit: seconds is {seconds!r}. Give more than 0")

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(function)
        def limited(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
            if threading.current_thread() is not threading.main_thread():
                raise InputError("execute_with_time_limit works only on the main thread. Call it there")
            timeout, is_late = TimeoutError(f"{function.__name__} took more than {seconds} seconds"), False

            def ring(number: int, frame: Any) -> None:
                nonlocal is_late
                is_late = True
                if frame.f_globals is not globals():  # `limited` must be left to put the alarm back
                    raise timeout

            start = time.monotonic()
            earlier = signal.signal(signal.SIGALRM, ring)
            outer = signal.setitimer(signal.ITIMER_REAL, seconds, _SECONDS_BETWEEN_ALARMS)
            try:
                result = function(*arguments, **named)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, earlier)
                left = max(outer[0] - (time.monotonic() - start), _SECONDS_BETWEEN_ALARMS) if outer[0] else 0
                signal.setitimer(signal.ITIMER_REAL, left, outer[1])
            if is_late:
                raise timeout
            return result

        return limited

    return decorate
