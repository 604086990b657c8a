"""A trainer's held-out rows: their sets, their scores, and which of those picks the best step."""

import time
from collections.abc import Callable
from typing import Any

from .arguments import choose, refuse
from .errors import InputError
from .events import TrainerEvents
from .progress import Progress
from .rows import are_named_sets, for_each_set


def _figures_of_sets(rows: Any, prefix: str, score: Callable[[Any], dict[str, float]]) -> dict[str, float]:
    sets = {f"{name}_": own for name, own in rows.items()} if isinstance(rows, dict) else {"": rows}
    return {f"{prefix}_{name}{key}": value for name, own in sets.items() for key, value in score(own).items()}


class TrainerEvaluation(TrainerEvents):
    eval_dataset: Any
    compute_metrics: Callable[..., Any] | None = None

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: object = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        is_name = isinstance(eval_dataset, str) and eval_dataset in self._set_names()
        rows = self._held_out(None)[eval_dataset] if is_name else self._held_out(eval_dataset)
        if rows is None:
            raise InputError("there are no rows to evaluate. Give evaluate, or the trainer, an eval_dataset")

        def timed(own: Any) -> dict[str, float]:
            start = time.monotonic()
            scores = self._score(own) | self._compute_metrics(own)
            seconds = time.monotonic() - start
            return scores | {"runtime": seconds, "samples_per_second": len(own) / seconds}

        with self.model.with_its_ranks():
            self.model.require_its_ranks("evaluate")
            return self.report_evaluation(_figures_of_sets(rows, metric_key_prefix, timed))

    def computed_metrics(self) -> dict[str, float]:
        return (
            _figures_of_sets(self._held_out(None), "eval", self._compute_metrics)
            if self.compute_metrics
            else {}
        )

    def is_judged_in_python(self) -> bool:
        return self.compute_metrics is not None and self._best_metric() not in self._own_metrics()

    def _own_metrics(self) -> list[str]:
        """The held-out figures that the core can pick the best step by."""
        return [f"eval_{name}{self._judged_by}" for name in ("", *(f"{one}_" for one in self._set_names()))]

    def _set_names(self) -> list[str]:
        return list(map(str, self.eval_dataset)) if are_named_sets(self.eval_dataset) else []

    def _check_evaluation(self, progress: Progress) -> None:
        args, owner, best = self.args, type(self.args).__name__, self._judged_by
        evaluates = progress.evaluating.strategy != "no"
        if (evaluates or args.eval_on_start) and self._held_out(None) is None:
            raise InputError(
                f'{owner}: eval_strategy needs rows. Give the trainer an eval_dataset, or set it to "no"'
            )
        if (args.load_best_model_at_end or args.save_strategy == "best") and not evaluates:
            raise InputError(f"{owner}: to find the best model, it must evaluate. Set eval_strategy")
        if self.is_judged_in_python():
            return
        if self._best_metric() not in self._own_metrics():
            advice = f"Choose from {', '.join(self._own_metrics())}, or give SFTTrainer a compute_metrics"
            refuse(owner, "metric_for_best_model", args.metric_for_best_model, advice)
        choose(owner, "greater_is_better", args.greater_is_better, dict.fromkeys([None, best == "reward"]))

    def _held_out(self, dataset: Any) -> Any:
        """`dataset` as rows to be scored, or a dict of such; for None, the trainer's own, if any."""
        dataset = self.eval_dataset if dataset is None else dataset
        return None if dataset is None else for_each_set(dataset, "eval_dataset", self._read_held_out)

    def _read_held_out(self, dataset: Any, name: str) -> Any:
        raise NotImplementedError

    def _compute_metrics(self, rows: Any) -> dict[str, float]:
        return {}

    def _score(self, rows: Any) -> dict[str, float]:
        raise NotImplementedError
