"""Turns what the core reports of a run into Transformers' state, logs and callback events."""

import json
import math
import statistics
import time
from typing import Any

from . import cuda, ranks
from .arguments import choose, whole_number
from .callbacks import deciding_metric
from .errors import InputError
from .events import TrainerEvents
from .listener import Listener, bar

# The fields of a line of metrics.jsonl that are logged as their mean since the last log, by TRL's names.
_MEANS = {
    "loss": "loss",
    "aux_loss": "aux_loss",
    "max_expert_load": "max_expert_load",
    "reward": "reward",
    "reward_std": "reward_std",
    "kl": "kl",
    "completion_length": "completions/mean_length",
    "cut_fraction": "completions/clipped_ratio",
    "no_signal_fraction": "frac_reward_zero_std",
    "clip_fraction": "clip_ratio/region_mean",
    "tools/call_frequency": "tools/call_frequency",
    "tools/failure_frequency": "tools/failure_frequency",
}


class Interval:
    """When to log, evaluate or save: a strategy, and a count of steps or a share of the run."""

    def __init__(self, owner: str, kind: str, strategy: str, steps: float | None) -> None:
        strategies = {"no": "no", "steps": "steps", "epoch": "epoch"} | (
            {"best": "no"} if kind == "save" else {}
        )
        self.strategy = choose(owner, f"{kind}_strategy", strategy, strategies)
        is_share = isinstance(steps, float) and 0 < steps < 1
        self._steps = (
            steps if is_share or self.strategy != "steps" else whole_number(owner, f"{kind}_steps", steps, 0)
        )

    def has(self, step: int, steps_per_epoch: int, last: int) -> bool:
        if self.strategy == "steps" and self._steps:
            return step % (math.ceil(self._steps * last) if self._steps < 1 else self._steps) == 0
        return self.strategy == "epoch" and (step % steps_per_epoch == 0 or step == last)


class Progress(Listener):
    def __init__(self, trainer: TrainerEvents) -> None:
        args, owner = trainer.args, type(trainer.args).__name__
        super().__init__(quiet=args.log_level in ("error", "critical"), redraws=not args.disable_tqdm)
        self._trainer = trainer
        self._logging = Interval(owner, "logging", args.logging_strategy, args.logging_steps)
        self._saving = Interval(owner, "save", args.save_strategy, args.save_steps)
        self.evaluating = Interval(owner, "eval", args.eval_strategy, args.eval_steps or args.logging_steps)
        self.losses: list[float] = []
        self.extras: dict[str, list[float]] = {}  # that reward functions gave, since the last log
        self._unlogged: list[dict[str, Any]] = []
        self._steps_per_epoch = 1
        self.judges_steps = trainer.is_judged_in_python()
        self._merits: dict[int, float | None] = {}  # by step
        self._has_saved = False  # and the callbacks have not been told
        self._first = (0, time.monotonic())  # the step that this call started from, and when

    def _is_due(self, interval: Interval, step: int) -> bool:
        return interval.has(step, self._steps_per_epoch, self._trainer.state.max_steps)

    def on_start(self, steps: int, steps_per_epoch: int, resumed_steps: int) -> None:
        trainer = self._trainer
        self._steps_per_epoch, self._first = steps_per_epoch, (resumed_steps, time.monotonic())
        trainer.state.max_steps, trainer.state.num_train_epochs = steps, math.ceil(steps / steps_per_epoch)
        for line in ranks.on_leader("train", trainer.folder.metrics):
            self._count(line)
            if self._logs_at(line["step"]):
                trainer.record(self._take_logs())
            if scores := self._scores_in(line):
                trainer.record(scores)
                trainer.note_best(scores)
        trainer.fire("on_train_begin")

    def wants_step(self) -> bool:
        trainer = self._trainer
        self.tell_of_checkpoint()
        if not trainer.control.should_training_stop:
            trainer.folder.link_checkpoints()
            if trainer.state.global_step % self._steps_per_epoch == 0:
                trainer.fire("on_epoch_begin")
            trainer.fire("on_step_begin")
        return not trainer.control.should_training_stop

    def wants_stop(self) -> bool:
        """The core asks this at any time. Several ranks stop only between steps, where they can agree."""
        return bool(self._trainer.control.should_training_stop) and ranks.company() == 1

    def wants_score(self, step: int) -> bool:
        done = step if self.evaluating.strategy == "steps" else step / self._steps_per_epoch
        return self._is_due(self.evaluating, step) and done >= self._trainer.args.eval_delay

    def _logs_at(self, step: int) -> bool:
        return self._is_due(self._logging, step) or (step == 1 and self._trainer.args.logging_first_step)

    def _count(self, line: dict[str, Any]) -> None:
        state = self._trainer.state
        state.global_step, state.epoch = line["step"], line["step"] / self._steps_per_epoch
        state.num_input_tokens_seen += line["tokens"]
        self._unlogged.append(line)
        if line["loss"] is not None:  # which is how JSON says that it was not finite
            self.losses.append(line["loss"])

    def _reward_name(self, key: str) -> str:
        return f"{key}/mean"

    def _take_logs(self) -> dict[str, float]:
        lines, last = self._unlogged, self._unlogged[-1]
        names = _MEANS | {key: self._reward_name(key) for key in last if key.startswith("rewards/")}
        values = {
            name: [line[key] for line in lines if line.get(key) is not None] for key, name in names.items()
        }
        means = {name: statistics.fmean(some) for name, some in (values | self.extras).items() if some}
        self._unlogged, self.extras = [], {}
        norm = math.nan if last["grad_norm"] is None else last["grad_norm"]
        rates = {"loss": math.nan, "grad_norm": norm, "learning_rate": last["learning_rate"]}
        return rates | {"num_tokens": self._trainer.state.num_input_tokens_seen} | means

    def _scores_in(self, line: dict[str, Any]) -> dict[str, float]:
        if self.evaluating.strategy == "no":  # the core scores the last step in any case
            return {}
        scores = {key: math.nan if value is None else value for key, value in line.items()}
        seen = {key.removeprefix("trained_on_"): scores[key] for key in line if key.startswith("trained_on_")}
        # Rows that were all trained on keep Transformers' name too, which callbacks look for.
        named = {f"eval_{kind}{key}": value for key, value in seen.items() for kind in ("", "trained_on_")}
        return named | {key: value for key, value in scores.items() if key.startswith("eval_")}

    def on_step(self, metrics: str) -> None:
        trainer, line = self._trainer, json.loads(metrics)
        step, scores = line["step"], self._scores_in(line)
        self._count(line)
        cuda.note_memory(line["memory_bytes"])
        trainer.control.should_log = self._logs_at(step)
        trainer.control.should_save = self._is_due(self._saving, step)
        trainer.control.should_evaluate = bool(scores)
        trainer.fire("on_step_end")
        if step % self._steps_per_epoch == 0 or step == trainer.state.max_steps:
            trainer.fire("on_epoch_end")

        if trainer.control.should_log:
            logs = self._take_logs()
            self.say(self._describe(line, logs))
            trainer.log(logs)
        self.status(self._describe(line, line) + "  " + bar(step / trainer.state.max_steps))
        if scores:
            scores |= self._compute_metrics(step, scores)
            shown = (
                f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, int | float)
            )
            self.say("  ".join([f"step {step}", *shown]))
            trainer.report_evaluation(scores)
        elif trainer.control.should_evaluate:
            trainer.evaluate()

    def _compute_metrics(self, step: int, scores: dict[str, float]) -> dict[str, float]:
        trainer = self._trainer
        if not (computed := trainer.model.core.lending(trainer.computed_metrics)):
            return {}
        if self.judges_steps and deciding_metric(trainer.args, "loss")[0] not in scores | computed:
            raise InputError(
                f"metric_for_best_model={trainer.args.metric_for_best_model!r} is not among the scores. "
                f"Choose from {', '.join(scores | computed)}"
            )
        ranks.on_leader("compute_metrics", lambda: trainer.folder.add_computed_metrics(step, computed))
        self._merits[step] = trainer.merit_in(scores | computed)
        return computed

    def merit_of(self, step: int) -> float | None:
        return self._merits.get(step)

    def _describe(self, line: dict[str, Any], figures: dict[str, Any]) -> str:
        (first, since), step, steps = self._first, line["step"], self._trainer.state.max_steps
        minutes, seconds = divmod(round((time.monotonic() - since) / (step - first) * (steps - step)), 60)
        shown = "  ".join(
            f"{name} {figures[name]:.4f}"
            for name in ("reward", "loss", "kl")
            if figures.get(name) is not None
        )
        speed = line["tokens"] / line["seconds"]
        return f"step {step}/{steps}  {shown}  {speed:,.0f} tokens/s  {minutes}m {seconds:02}s left"

    def wants_checkpoint(self, step: int) -> bool:
        return bool(self._trainer.control.should_save)

    def on_checkpoint(self, step: int) -> None:
        """Only rank 0 hears of it, so with several, callbacks are told when the ranks next meet."""
        self._trainer.folder.link_checkpoints()
        self._has_saved = True
        if ranks.company() == 1:
            self.tell_of_checkpoint()

    def tell_of_checkpoint(self) -> None:
        has_saved, self._has_saved = self._has_saved, False
        if ranks.on_leader("a step", lambda: has_saved):
            self._trainer.fire("on_save")
