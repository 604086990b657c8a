"""Transformers' callbacks, with the state that they read and the control that they set."""

import dataclasses
import importlib
import os
from typing import Any

from .configs import TrainingArguments
from .errors import ResourceError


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
    is_local_process_zero: bool = True
    is_world_process_zero: bool = True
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


class EarlyStoppingCallback(TrainerCallback):
    """Stops once the held-out loss, or in GRPO the reward, has not improved in that many evaluations."""

    def __init__(self, early_stopping_patience: int = 1, early_stopping_threshold: float = 0.0) -> None:
        self.early_stopping_patience = early_stopping_patience
        self.early_stopping_threshold = early_stopping_threshold
        self.early_stopping_patience_counter = 0

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.early_stopping_patience_counter = 0

    def on_evaluate(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        metrics = kwargs["metrics"]
        name, sign = ("eval_reward", 1) if "eval_reward" in metrics else ("eval_loss", -1)
        if name not in metrics:
            return
        improved = (
            state.best_metric is None
            or sign * (metrics[name] - state.best_metric) > self.early_stopping_threshold
        )
        self.early_stopping_patience_counter = 0 if improved else self.early_stopping_patience_counter + 1
        control.should_training_stop |= self.early_stopping_patience_counter >= self.early_stopping_patience


class WandbCallback(TrainerCallback):
    """For `report_to="wandb"`. It logs to the run that is open, or opens one, under Transformers' names."""

    def __init__(self) -> None:
        try:
            self._wandb = importlib.import_module("wandb")
        except ImportError as error:
            raise ResourceError('report_to="wandb" needs its client. Run: pip install wandb') from error

    def _open(self, args: TrainingArguments) -> None:
        if self._wandb.run is None:
            self._wandb.init(project=os.environ.get("WANDB_PROJECT", "burnish"), name=args.run_name)
        self._wandb.define_metric("*", step_metric="train/global_step")

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._open(args)
        self._wandb.config.update(args.to_dict(), allow_val_change=True)

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._wandb.run is None:
            self._open(args)
        named = {
            "eval/" + name.removeprefix("eval_") if name.startswith("eval_") else "train/" + name: value
            for name, value in kwargs["logs"].items()
        }
        self._wandb.log(named | {"train/global_step": state.global_step})
