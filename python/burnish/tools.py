"""Python's functions as tools that a model may call."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .errors import InputError
from .listener import Listener
from .model import Model
from .tool_schemas import tool_schema


def awaited(result: Any) -> Any:
    """What a function has returned, once it has finished."""
    if not inspect.iscoroutine(result):
        return result
    with ThreadPoolExecutor(1) as pool:  # a notebook's own thread has a loop already
        return pool.submit(asyncio.run, result).result()


class Tools:
    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        self.schemas: list[dict[str, Any]] = []
        self._functions: dict[str, Callable[..., Any]] = {}
        for function in functions:
            self.schemas.append(tool_schema(function))
            if function.__name__ in self._functions:
                raise InputError(f"tools: two are named {function.__name__}. Rename one")
            self._functions[function.__name__] = function

    def call(self, function: str) -> tuple[str, bool]:
        """What the model is shown for a call, and whether it failed. The words are TRL's."""
        call = json.loads(function)
        try:
            if call["name"] not in self._functions:
                raise ValueError(f"Tool {call['name']} not found.")
            result, failed = awaited(self._functions[call["name"]](**call["arguments"])), False
        except Exception as error:
            result, failed = {"error": str(error)}, True
        return str(result).encode(errors="replace").decode(), failed


class ToolListener(Listener):
    def __init__(self, tools: Tools, model: Model, redraws: bool) -> None:
        super().__init__(redraws=redraws)
        self._tools, self._model, self.has_tools = tools, model, bool(tools.schemas)

    def call_tool(self, function: str) -> tuple[str, bool]:
        return self._model.core.lending(lambda: self._tools.call(function))
