"""A trainer's state, logs and callbacks, as Transformers has them."""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

from . import ranks
from .arguments import refuse
from .callbacks import TrainerCallback, TrainerControl, TrainerState, deciding_metric
from .configs import TrainingArguments
from .errors import UnsupportedError
from .model import Model
from .run_folder import RunFolder
from .tokenizer import Tokenizer

_EVENTS_NOT_FIRED = ("on_substep_end", "on_pre_optimizer_step", "on_optimizer_step")


class TrainerEvents:
    _judged_by: ClassVar[str]  # the held-out figure that picks the best checkpoint: "loss" or "reward"

    def __init__(self, model: Model, args: TrainingArguments, tokenizer: Tokenizer | None) -> None:
        self.model, self.args, self.processing_class = model, args, tokenizer
        self.state = TrainerState()
        self.control = TrainerControl()
        self.callbacks: list[Any] = []

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.args.output_dir or "trainer_output")

    def add_callback(self, callback: Any) -> None:
        """An instance or a class, of Burnish's or of Transformers'."""
        callback = callback() if isinstance(callback, type) else callback
        if not any(name.startswith("on_") for name in dir(callback)):
            raise TypeError(f"{callback!r:.80} is no callback. Give a subclass of TrainerCallback")
        own = [kind for kind in type(callback).__mro__ if kind.__name__ != TrainerCallback.__name__]
        for event in _EVENTS_NOT_FIRED:
            if any(event in vars(kind) for kind in own):
                raise UnsupportedError(
                    f"{type(callback).__name__}.{event} would never be called. Use on_step_end"
                )
        self.callbacks.append(callback)

    def remove_callback(self, callback: Any) -> None:
        self.callbacks = [one for one in self.callbacks if one is not callback and type(one) is not callback]

    def is_world_process_zero(self) -> bool:
        return ranks.leads()

    is_local_process_zero = is_world_process_zero

    def fire(self, event: str, **details: Any) -> None:
        """On every rank. All then do what rank 0's callbacks ask for, and stop if any rank's do."""
        with self.model.with_its_ranks():
            wishes = ranks.on_each(event, lambda: self._call_back(event, details))
        vars(self.control).update(wishes[0])
        self.control.should_training_stop = any(own["should_training_stop"] for own in wishes)

    def _call_back(self, event: str, details: dict[str, Any]) -> dict[str, bool]:
        details |= {"model": self.model, "processing_class": self.processing_class}
        for callback in list(self.callbacks):
            if hasattr(callback, event):
                call = functools.partial(
                    getattr(callback, event), self.args, self.state, self.control, **details
                )
                control = self.model.core.lending(call)
                self.control = control if hasattr(control, "should_training_stop") else self.control
        if getattr(self.control, "should_epoch_stop", False):
            refuse(
                event,
                "control.should_epoch_stop",
                True,
                "An epoch cannot be cut short. Set should_training_stop",
            )
        return {name: bool(getattr(self.control, name)) for name in TrainerControl.__dataclass_fields__}

    def record(self, logs: Mapping[str, float]) -> None:
        self.state.log_history.append({**logs, "epoch": self.state.epoch, "step": self.state.global_step})

    def log(self, logs: Mapping[str, float], start_time: float | None = None) -> None:
        self.record(logs)
        with ranks.alone(not ranks.are_alike("log")):  # a script may log on one rank
            self.fire("on_log", logs={**logs, "epoch": self.state.epoch})

    def _best_metric(self) -> str:
        return deciding_metric(self.args, self._judged_by)[0]

    def merit_in(self, scores: Mapping[str, float]) -> float | None:
        """The higher, the better. None if the scores have no finite figure to go by."""
        name, sign = deciding_metric(self.args, self._judged_by)
        score = scores.get(name, math.nan)
        return sign * score if math.isfinite(score) else None

    def note_best(self, scores: Mapping[str, float]) -> None:
        name, sign = deciding_metric(self.args, self._judged_by)
        merit, best = self.merit_in(scores), self.state.best_metric
        if merit is not None and (best is None or merit > sign * best):
            self.state.best_metric, self.state.best_global_step = scores[name], self.state.global_step

    def is_judged_in_python(self) -> bool:
        """Whether a figure of `compute_metrics` picks the best step."""
        return False

    def computed_metrics(self) -> dict[str, float]:
        """Those of `compute_metrics` on the trainer's own held-out rows."""
        return {}

    def report_evaluation(self, scores: dict[str, float]) -> dict[str, float]:
        self.log(scores)
        scores = scores | {"epoch": self.state.epoch}
        self.fire("on_evaluate", metrics=scores)
        self.note_best(scores)
        return scores

    def evaluate(self) -> dict[str, float]:
        raise NotImplementedError
