"""Calls reward functions as TRL does."""

import copy
import functools
import json
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import ranks
from .answers import AnswerReader
from .arguments import refuse
from .callbacks import TrainerState
from .configs import GRPOConfig
from .conversations import is_conversation
from .errors import InputError
from .events import TrainerEvents
from .progress import Progress
from .rollouts import Prompt
from .rows import Row
from .tensors import as_list
from .tools import Tools, awaited


class Completion(NamedTuple):
    row: Row
    text: str
    ids: list[int]
    messages: list[dict[str, Any]]  # the same, with any results of tools between its turns


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _checked(name: str, result: Any, count: int) -> list[float | None]:
    values = as_list(result)
    if not isinstance(values, Sequence) or isinstance(values, str) or len(values) != count:
        raise InputError(
            f"{name} returned {result!r:.80} for {count} completions. Return a list with a number for each"
        )
    scores: list[float | None] = []
    for value in map(as_list, values):
        if value is not None and (not hasattr(value, "__float__") or math.isinf(value)):
            raise InputError(
                f"{name} returned {value!r:.80} for a completion. Return a finite number, or None"
            )
        scores.append(None if value is None or math.isnan(value) else float(value))
    return scores


def note_spread(name: str, scores: list[float], figures: dict[str, list[float]]) -> None:
    if applied := [score for score in scores if not math.isnan(score)]:
        figures.setdefault(f"rewards/{name}/mean", []).append(statistics.fmean(applied))
        figures.setdefault(f"rewards/{name}/std", []).append(statistics.stdev(applied) if applied[1:] else 0)


class Judge:
    def __init__(self, functions: list[Callable[..., Any]], weights: Sequence[float] | None) -> None:
        for function in functions:
            if not callable(function):
                refuse(
                    "GRPOTrainer",
                    "reward_funcs",
                    function,
                    "Reward models are not run. Give functions, which may call one",
                )
        self.weights = [1.0] * len(functions) if weights is None else list(map(float, weights))
        if not functions or len(self.weights) != len(functions):
            raise InputError(
                f"there are {len(functions)} reward_funcs and {len(self.weights)} reward_weights. "
                "Give one of each, or more"
            )
        self._functions = functions
        self.names: list[str] = []
        for name in map(_name_of, functions):
            self.names.append(f"{name}_{len(self.names)}" if name in self.names else name)
        self.table: dict[str, list[Any]] = {}

    def entries(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "weight": weight, "right_at": getattr(function, "right_at", None)}
            for name, weight, function in zip(self.names, self.weights, self._functions, strict=True)
        ]

    def score(
        self, index: int, batch: list[Completion], state: TrainerState, figures: dict[str, list[float]]
    ) -> list[float]:
        """By one function, whose log_metric adds to `figures`. Where it does not apply, the score is NaN."""
        name = self.names[index]
        columns = {column: [one.row.get(column) for one in batch] for one in batch for column in one.row}
        prompts = columns.pop("prompt")
        if index == 0:
            self.table = {"prompt": prompts, "completion": [one.text for one in batch]}
        arguments = columns | {
            "prompts": prompts,
            "completions": [
                copy.deepcopy(one.messages) if is_conversation(prompt) else one.text
                for prompt, one in zip(prompts, batch, strict=True)
            ],
            "completion_ids": [list(one.ids) for one in batch],
            "trainer_state": state,
            "log_extra": lambda column, values: self.table.update({column: list(values)}),
            "log_metric": lambda metric, value: figures.setdefault(metric, []).append(float(value)),
        }
        result = awaited(self._functions[index](**arguments))
        self.table[name] = scores = _checked(name, result, len(batch))
        return [math.nan if score is None else score for score in scores]


class Judging(Progress):
    def __init__(
        self,
        trainer: TrainerEvents,
        args: GRPOConfig,
        judge: Judge,
        prompts: list[Prompt],
        reader: AnswerReader,
        tools: Tools,
    ) -> None:
        super().__init__(trainer)
        self._args, self._judge, self._prompts, self._reader = args, judge, prompts, reader
        self._tools, self.has_tools = tools, bool(tools.schemas)
        # Of this rank's share of the step: each function's scores, and what it gave to log_metric.
        self._scores: dict[str, list[float]] = {}
        self._logged: dict[str, list[float]] = {}
        self._is_scoring = True  # held-out prompts, whose rewards are no part of the logs

    def on_start(self, steps: int, steps_per_epoch: int, resumed_steps: int) -> None:
        self._is_scoring = False
        super().on_start(steps, steps_per_epoch, resumed_steps)

    def wants_score(self, step: int) -> bool:
        self._is_scoring = True
        return super().wants_score(step)

    def call_tool(self, function: str) -> tuple[str, bool]:
        with ranks.alone():
            return self._trainer.model.core.lending(lambda: self._tools.call(function))

    def score(self, index: int, completions: list[tuple[str, str, list[int], str]]) -> list[float]:
        batch = [
            Completion(
                self._prompts[json.loads(line)["index"]].row,
                text,
                ids,
                json.loads(messages) or [self._reader.message(text, ids)],
            )
            for line, text, ids, messages in completions
        ]
        figures = {} if self._is_scoring else self._logged
        with ranks.alone():
            scores = self._trainer.model.core.lending(
                lambda: self._judge.score(index, batch, self._trainer.state, figures)
            )
        if not self._is_scoring:
            self._scores[self._judge.names[index]] = scores
        return scores

    def _pool_figures(self) -> None:
        shares = ranks.on_each("the rewards", lambda: (self._scores, self._logged))
        self._scores, self._logged = {}, {}
        for name in self._judge.names:
            note_spread(name, [score for own, _ in shares for score in own.get(name, [])], self.extras)
        for _, logged in shares:
            for name, values in logged.items():
                self.extras.setdefault(name, []).extend(values)

    def on_step(self, metrics: str) -> None:
        self._is_scoring = False
        self._pool_figures()
        super().on_step(metrics)
        if self._args.log_completions and self._trainer.control.should_log:
            for cells in list(zip(*self._judge.table.values(), strict=False))[
                : self._args.num_completions_to_print
            ]:
                self.say(
                    "\n".join(f"{name}: {cell}" for name, cell in zip(self._judge.table, cells, strict=True))
                    + "\n"
                )
