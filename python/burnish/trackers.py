"""Weights & Biases and MLflow, under the names that Transformers gives its figures there."""

import importlib
import numbers
import os
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .arguments import choose
from .callbacks import TrainerCallback, TrainerControl, TrainerState
from .errors import ResourceError


def _client(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ResourceError(f'report_to="{name}" needs its client. Run: pip install {name}') from error


def _without_secrets(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    secret = ("token", "hub_token", "use_auth_token")
    return {name: _without_secrets(own) for name, own in value.items() if name not in secret}


class Tracker(TrainerCallback):
    """It logs to the client's open run, or opens one. Only rank 0 does."""

    def is_open(self) -> bool:
        raise NotImplementedError

    def open(self, name: str | None, settings: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def log(self, step: int, figures: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def close(self, has_failed: bool) -> None:
        raise NotImplementedError

    def after_training(self, has_failed: bool) -> None:
        self.close(has_failed)

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.open(args.run_name, _without_secrets(args.to_dict()))

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if not self.is_open():  # as in an evaluation before any training
            self.on_train_begin(args, state, control)
        if state.is_world_process_zero:
            self.log(state.global_step, kwargs["logs"])


class WandbCallback(Tracker):
    def __init__(self) -> None:
        self._wandb = _client("wandb")

    def is_open(self) -> bool:
        return self._wandb.run is not None

    def open(self, name: str | None, settings: Mapping[str, Any]) -> None:
        if not self.is_open():
            self._wandb.init(project=os.environ.get("WANDB_PROJECT", "burnish"), name=name)
        self._wandb.define_metric("*", step_metric="train/global_step")
        self._wandb.config.update(dict(settings), allow_val_change=True)

    def log(self, step: int, figures: Mapping[str, Any]) -> None:
        named = {
            "eval/" + name.removeprefix("eval_") if name.startswith("eval_") else "train/" + name: value
            for name, value in figures.items()
        }
        self._wandb.log(named | {"train/global_step": step})

    def close(self, has_failed: bool) -> None:
        self._wandb.finish(exit_code=int(has_failed))

    def after_training(self, has_failed: bool) -> None:
        """As in Transformers, the run stays open for the script to add to."""


class MLflowCallback(Tracker):
    """MLflow itself reads MLFLOW_TRACKING_URI, MLFLOW_EXPERIMENT_NAME and MLFLOW_RUN_ID."""

    def __init__(self) -> None:
        self._mlflow = _client("mlflow")
        self._run_id = ""  # it stays after training, for later evaluations
        self._owns_run = False

    def is_open(self) -> bool:
        return bool(self._run_id)

    @staticmethod
    def _allowed(name: str) -> str:
        return re.sub(r"[^\w\-. /]", "_", name)[:250]

    def open(self, name: str | None, settings: Mapping[str, Any]) -> None:
        if self._mlflow.active_run() is None:
            self._mlflow.start_run(run_name=name)
            self._owns_run = True
        self._run_id = self._mlflow.active_run().info.run_id
        logged = self._mlflow.get_run(self._run_id).data.params  # which can never be changed
        params = {self._allowed(key): str(value)[:500] for key, value in settings.items()}
        self._mlflow.log_params({key: value for key, value in params.items() if key not in logged})

    def log(self, step: int, figures: Mapping[str, Any]) -> None:
        metrics = {
            self._allowed(name): float(value)
            for name, value in figures.items()
            if isinstance(value, numbers.Real)
        }
        self._mlflow.log_metrics(metrics, step=step, run_id=self._run_id)

    def close(self, has_failed: bool) -> None:
        if self._owns_run:
            self._mlflow.end_run("FAILED" if has_failed else "FINISHED")
        self._owns_run = False


def make_tracker(owner: str, name: str) -> Tracker | None:
    """None for TensorBoard, whose events are always written."""
    kinds = {"none": None, "tensorboard": None, "all": None, "wandb": WandbCallback, "mlflow": MLflowCallback}
    kind = choose(owner, "report_to", name, kinds, "For another tracker, log from a callback's on_log")
    return None if kind is None else kind()
