"""Transformers' callbacks, with the state that they read and the control that they set."""

import dataclasses
from typing import Any

from . import ranks
from .configs import TrainingArguments


@dataclasses.dataclass
class TrainerState:
    epoch: float = 0.0
    global_step: int = 0
    max_steps: int = 0
    num_train_epochs: int = 0
    num_input_tokens_seen: int = 0
    logging_steps: float | None = None
    eval_steps: float | None = None
    save_steps: float | None = None
    log_history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_metric: float | None = None
    best_global_step: int | None = None
    best_model_checkpoint: str | None = None
    # Every host shares the run's folder, so one rank speaks for all of them.
    is_local_process_zero: bool = dataclasses.field(default_factory=ranks.leads)
    is_world_process_zero: bool = dataclasses.field(default_factory=ranks.leads)
    is_hyper_param_search: bool = False


@dataclasses.dataclass
class TrainerControl:
    should_training_stop: bool = False
    should_save: bool = False
    should_evaluate: bool = False
    should_log: bool = False


class TrainerCallback:
    """Each event gets `model` and `processing_class`; `on_log` also `logs`, and `on_evaluate` `metrics`."""

    def _ignore(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> Any:
        return None

    on_init_end = on_train_begin = on_train_end = on_epoch_begin = on_epoch_end = _ignore
    on_step_begin = on_step_end = on_log = on_evaluate = on_save = _ignore


def deciding_metric(args: TrainingArguments, usual: str) -> tuple[str, int]:
    """The name of the score that picks the best step, and 1 if more of it is better, or else -1."""
    name = "eval_" + (args.metric_for_best_model or usual).removeprefix("eval_")
    is_greater = not name.endswith("loss") if args.greater_is_better is None else args.greater_is_better
    return name, 1 if is_greater else -1


class EarlyStoppingCallback(TrainerCallback):
    """Stops once `metric_for_best_model` has not improved in that many evaluations."""

    def __init__(self, early_stopping_patience: int = 1, early_stopping_threshold: float = 0.0) -> None:
        self.early_stopping_patience = early_stopping_patience
        self.early_stopping_threshold = early_stopping_threshold
        self.early_stopping_patience_counter = 0

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.early_stopping_patience_counter = 0

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        metrics = kwargs["metrics"]
        name, sign = deciding_metric(args, "reward" if "eval_reward" in metrics else "loss")
        if name not in metrics:
            return
        improved = (
            state.best_metric is None
            or sign * (metrics[name] - state.best_metric) > self.early_stopping_threshold
        )
        self.early_stopping_patience_counter = 0 if improved else self.early_stopping_patience_counter + 1
        control.should_training_stop |= self.early_stopping_patience_counter >= self.early_stopping_patience
