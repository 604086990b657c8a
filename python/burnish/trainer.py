"""What the trainers share. The loop itself is the command's, in C++."""

import contextlib
import dataclasses
import json
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import ranks
from .arguments import Others, refuse, require_ours, whole_number
from .callbacks import TrainerControl, TrainerState
from .configs import TrainingArguments
from .dated_rows import DatedRows
from .devices import note_gpu_request
from .encoding import RowEncoder, bound_images
from .errors import Cancelled, InputError, UnsupportedError, warn
from .evaluation import TrainerEvaluation
from .hub import Upload
from .keys import Keys
from .loading import AutoModelForCausalLM, get_peft_model
from .lora import LoraConfig
from .model import Model
from .progress import Progress
from .rows import source_names
from .saving import write_adapter
from .tensors import as_many
from .tokenizer import Tokenizer
from .trackers import Tracker, make_tracker
from .training_keys import training_keys

TRAINING = Others(
    used="tokenizer quantization_config",
    lacking={
        "compute_metrics preprocess_logits_for_metrics": (
            "Only SFTTrainer takes it. Here, call model(input_ids).logits or generate in a callback's "
            "on_evaluate"
        ),
        "compute_loss_func": (
            "Gradients are taken in C++, so the loss cannot be Python's. To choose the tokens that count, "
            "give rows with labels"
        ),
        "optimizers optimizer_cls_and_kwargs": (
            "PyTorch's optimizers and schedulers cannot be used. Set optim and lr_scheduler_type in the "
            "config"
        ),
        "model_init": "There is no search of hyperparameters. Make a model and a trainer for each trial",
        "reward_processing_classes": (
            "Reward models are not run. Give functions as reward_funcs, which may call one"
        ),
        "rollout_func environment_factory": (
            "The trainer samples the completions itself. Give GRPOTrainer the environment's actions as tools"
        ),
        "tools": "Only GRPOTrainer calls tools. Here, give their schemas as a tools column of the rows",
    },
)
# The card says these by itself.
PUSHING = Others(
    idle="blocking model_name dataset dataset_name dataset_tags finetuned_from tags tasks language license"
)
# Transformers would call these, and the core never does.
_NOT_CALLED = (
    "compute_loss",
    "training_step",
    "prediction_step",
    "create_optimizer",
    "create_scheduler",
    "get_train_dataloader",
    "_get_train_sampler",
)
_NEVER = 2**30
_Checkpoint = str | os.PathLike[str] | bool | None


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: dict[str, float]


class Trainer(TrainerEvaluation):
    train_dataset: Any

    def __init_subclass__(cls) -> None:
        for name in _NOT_CALLED:
            if hasattr(cls, name):
                raise UnsupportedError(
                    f"{cls.__name__}.{name} would never be called: Burnish's loop is in C++. "
                    "Use a TrainerCallback to act between steps, and rows with labels to choose what is "
                    "trained"
                )

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        args: TrainingArguments,
        processing_class: Tokenizer | None,
        callbacks: Iterable[Any] | None,
        peft_config: LoraConfig | None,
        others: dict[str, Any],
    ) -> None:
        owner = type(self).__name__
        tokenizer = others.pop("tokenizer", None) or processing_class
        quantization = others.pop("quantization_config", None)
        TRAINING.check(
            owner, others, ["model", "args", "train_dataset", "eval_dataset", "processing_class", "callbacks"]
        )
        if isinstance(model, str | os.PathLike):
            loading = dict(getattr(args, "model_init_kwargs", None) or {})
            if quantization is not None:
                loading["quantization_config"] = quantization
            model = AutoModelForCausalLM.from_pretrained(model, **loading)
        elif quantization is not None:
            warn("the model is loaded already, so quantization_config changes nothing, as in TRL")
        require_ours(owner, "model", model, Model)
        if tokenizer is not None:
            require_ours(owner, "processing_class", tokenizer, Tokenizer)
        model = model if peft_config is None else get_peft_model(model, peft_config, args.seed)
        super().__init__(model, args, tokenizer or model.tokenizer)
        self._is_training = False
        self._check_device()
        trackers = [make_tracker(type(args).__name__, name) for name in as_many(args.report_to)]
        for callback in [*filter(None, trackers), *(callbacks or ())]:
            self.add_callback(callback)

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.processing_class

    def _settle_what_is_trained(self) -> None:
        """As in TRL, a model with no adapter is tuned whole."""
        if self.model.is_merged:
            self.model.settle_base()
        run = self.folder.path.resolve()
        if (
            Path(self.model.facts["folder"]).resolve() in (run, run / "model")
            and (run / "summary.json").exists()
        ):
            raise InputError(f"output_dir={run} holds the run that made this model. Choose another folder")
        if not self.model.has_trained_values:
            self.model.tune_fully()

    def _check_device(self) -> None:
        args, model = self.args, self.model
        if args.use_cpu and model.device.type != "cpu":
            refuse(
                type(args).__name__,
                "use_cpu",
                True,
                'The model is on a GPU already. Give from_pretrained device_map="cpu"',
            )
        wanted = "bfloat16" if args.bf16 else "float16" if args.fp16 else model.dtype
        if wanted != model.dtype and model.device.type == "cpu":
            note_gpu_request()
        elif wanted != model.dtype:
            warn(
                f"the model computes in {model.dtype}, as it was loaded. "
                f"from_pretrained takes dtype={wanted!r}"
            )

    def save_model(self, output_dir: str | os.PathLike[str] | None = None) -> None:
        if self.model.is_fully_tuned:
            self.model.share_tokenizer(self.processing_class)
            return self.model.save_pretrained(output_dir or self.folder.path)
        return write_adapter(self.model, output_dir or self.folder.path, self.processing_class)

    def save_state(self) -> None:
        self.folder.write_json("trainer_state.json", dataclasses.asdict(self.state))

    def save_metrics(self, split: str, metrics: Mapping[str, float]) -> None:
        self.folder.write_json(f"{split}_results.json", metrics)

    def log_metrics(self, split: str, metrics: Mapping[str, float]) -> None:
        print(f"{split} metrics", *(f"  {name} = {metrics[name]}" for name in sorted(metrics)), sep="\n")

    def push_to_hub(
        self, commit_message: str | None = None, token: str | None = None, **options: Any
    ) -> None:
        args = self.args
        usual = {"token": args.hub_token, "private": args.hub_private_repo, "revision": args.hub_revision}
        options = usual | {
            name: value
            for name, value in (options | {"token": token, "commit_message": commit_message}).items()
            if value is not None
        }
        upload = Upload.take_from(options)
        PUSHING.check("push_to_hub", options, list(vars(upload)))
        upload.send(args.hub_model_id or self.folder.path.resolve().name, self.save_model)

    def _stop_at_the_trained_end(self) -> None:
        config, tokenizer = self.model.generation_config, self.processing_class
        ends = as_many(config.eos_token_id)
        if tokenizer is not None and tokenizer.eos_token_id not in (None, *ends):
            config.eos_token_id = [tokenizer.eos_token_id, *ends]

    def _rank_count(self) -> int:
        with self.model.with_its_ranks():
            return ranks.company()

    def _rows_per_step(self) -> int:
        return self._rows_of_one_rank() * self._rank_count()

    def _rows_of_one_rank(self) -> int:
        names = ("per_device_train_batch_size", "gradient_accumulation_steps")
        return math.prod(
            whole_number(type(self.args).__name__, name, getattr(self.args, name)) for name in names
        )

    def _set_batch_sizes(self, keys: Keys) -> None:
        names = {
            "training.micro_batch_size": "per_device_train_batch_size",
            "training.gradient_accumulation_steps": "gradient_accumulation_steps",
        }
        for key, name in names.items():
            keys.set(key, whole_number(type(self.args).__name__, name, getattr(self.args, name)), name)

    def _balance_weight(self) -> float:
        if self.args.router_aux_loss_coef is not None:
            return self.args.router_aux_loss_coef
        weight = float(self.model.facts["router_aux_loss_coef"] or 0)
        if weight:
            warn(
                f"as in TRL, the loss includes {weight:g} times the experts' balancing loss, which is the "
                "model's router_aux_loss_coef. Set that argument to 0 to train on the rows alone"
            )
        return weight

    def train(self, resume_from_checkpoint: _Checkpoint = None) -> TrainOutput:
        """Ctrl-C, or an error in a callback, saves a checkpoint before it is raised."""
        if self._is_training:
            raise InputError("this trainer is training already. Call train once it has returned")
        with self.model.with_its_ranks():
            self.model.require_its_ranks("train")
            checkpoint = self._take_leaders_arguments(resume_from_checkpoint)
            has_failed = True
            try:
                output = self._train(checkpoint)
                has_failed = False
                return output
            finally:
                for tracker in [one for one in self.callbacks if isinstance(one, Tracker)]:
                    tracker.after_training(has_failed)

    def _take_leaders_arguments(self, checkpoint: _Checkpoint) -> _Checkpoint:
        """A script may put the time in output_dir, or the rank in the seed."""
        plain = {
            name: value
            for name, value in self.args.to_dict().items()
            if isinstance(value, str | int | float | Path | None) and name != "hub_token"
        }
        if ranks.company() > 1:
            plain, checkpoint = ranks.on_leader("train", lambda: (plain, checkpoint))
            vars(self.args).update(plain)
            ranks.set_timeout(whole_number(type(self.args).__name__, "ddp_timeout", self.args.ddp_timeout))
        return checkpoint or self.args.resume_from_checkpoint

    def _train(self, checkpoint: _Checkpoint) -> TrainOutput:
        self._settle_what_is_trained()
        progress = self._progress()
        self._check_evaluation(progress)
        keys = training_keys(self.args)
        bound_images(keys, self.processing_class)
        keys.set("output_dir", self.folder.path, "output_dir")
        if self.model.has_adapter:
            keys.set("model.lora_dropout", self.model.peft_config["default"].lora_dropout)
        else:
            keys.set("model.tuning", "full")
        keys.set("training.router_aux_loss_coef", self._balance_weight(), "router_aux_loss_coef")
        self._settle_template()
        self.model.share_tokenizer(self.processing_class)
        self._stop_at_the_trained_end()
        intervals = {name: getattr(self.args, name) for name in ("logging_steps", "eval_steps", "save_steps")}
        self.state, self.control = TrainerState(**intervals), TrainerControl()
        start = time.monotonic()
        try:
            self._is_training = True
            with progress, contextlib.ExitStack() as claim:
                resume = ranks.on_leader(
                    "train", lambda: claim.enter_context(self.folder.claimed(checkpoint))
                )
                keys.set("resume", resume)
                result = self._run_in_folder(keys, progress, resume)
        finally:
            self._is_training = False
            self.folder.link_checkpoints()
        return self._close(result, progress, time.monotonic() - start)

    def _run_in_folder(self, keys: Keys, progress: Progress, resume: bool | Path) -> dict[str, Any]:
        dates = DatedRows(self.processing_class)

        def write(name: str, held_out: Any) -> Path:
            """Every rank reads rank 0's rows, so a script may shuffle them without a seed."""
            lines = self._lines(held_out)
            return ranks.on_leader("train", lambda: self.folder.write_rows(name, lines, dates, resume))

        keys.set("data.dataset", write("train_dataset", None))
        if (held_out := self._held_out(None)) is not None:
            self._hand_over(held_out, keys, write)
            keys.set("training.eval_interval_steps", _NEVER)
        logging_dir = self.args.logging_dir or os.environ.get("TENSORBOARD_LOGGING_DIR")
        if logging_dir and "tensorboard" in as_many(self.args.report_to):
            link = Path(logging_dir, self.folder.path.resolve().name)
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(self.folder.path.resolve() / "tensorboard")
        if self.args.eval_on_start:
            self.evaluate()

        def run() -> dict[str, Any]:
            try:
                return dict(json.loads(self._run(keys, progress)))
            except Cancelled:  # by a callback, before the first step
                return {"best_step": None}

        result = ranks.on_each("the end of training", run)[0]
        progress.tell_of_checkpoint()
        self.model.refresh_facts()  # resuming a run that began in fp32 changes the precision
        return result

    def _making(self, encoder: RowEncoder | None) -> str:
        """What the core cannot tell from rows of ids."""
        prompting, cut = ({}, 0) if encoder is None else (encoder.prompting(), len(encoder.cut_lengths))
        return json.dumps({"prompting": prompting, "cut_rows": cut, "data": self._data_names()})

    def _data_names(self) -> list[str]:
        return source_names(self.train_dataset)

    def _hand_over(self, held_out: Any, keys: Keys, write: Callable[[str, Any], Path]) -> None:
        if not isinstance(held_out, dict):
            keys.set("data.eval_dataset", write("eval_dataset", held_out))
            return
        sources = {
            name: {"dataset": write(f"eval_dataset_{number}", rows)}
            for number, (name, rows) in enumerate(held_out.items(), 1)
        }
        keys.set("data.eval_dataset", sources, "eval_dataset")
        chosen = (name for name in held_out if self._best_metric() == f"eval_{name}_{self._judged_by}")
        keys.set("training.best_by", next(chosen, None))

    def _close(self, result: dict[str, Any], progress: Progress, seconds: float) -> TrainOutput:
        if result["best_step"] is not None and progress.evaluating.strategy != "no":
            self.state.best_model_checkpoint = str(self.folder.checkpoint(result["best_step"]))
        saved = "adapter_config.json" if self.model.has_adapter else "burnish.json"
        if ranks.on_leader("train", (self.folder.path / saved).exists):  # from save_model, and now outdated
            self.save_model()
        steps, loss = self.state.global_step, statistics.fmean(progress.losses or [math.nan])
        metrics = {
            "train_runtime": seconds,
            "train_samples_per_second": steps * self._rows_per_step() / seconds,
            "train_steps_per_second": steps / seconds,
            "train_loss": loss,
        }
        self.log(metrics)
        self.fire("on_train_end")
        if steps > 0:
            kept = "adapter/" if self.model.has_adapter else "model/"
            progress.say(f"Trained {steps} steps. {self.folder.path} has {kept} and report.html")
        return TrainOutput(steps, loss, metrics | {"epoch": self.state.epoch})

    def _progress(self) -> Progress:
        return Progress(self)

    def _settle_template(self) -> None:
        """Gives the tokenizer the chat template that is to be saved with the adapter."""
        raise NotImplementedError

    def _lines(self, held_out: Any) -> Iterable[object]:
        """For the core to read: of those rows, or for None of the rows to train on."""
        raise NotImplementedError

    def _run(self, keys: Keys, progress: Progress) -> str:
        raise NotImplementedError
