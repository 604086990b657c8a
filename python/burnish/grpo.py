"""TRL's `GRPOTrainer`."""

import json
import math
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from zlib import crc32

from . import ranks
from .answers import AnswerReader
from .arguments import choose, require_ours, whole_number
from .configs import GRPOConfig
from .conversations import is_conversation
from .errors import InputError, warn
from .images import located
from .judging import Completion, Judge, Judging, note_spread
from .keys import Keys, to_json
from .lora import LoraConfig
from .model import Model
from .progress import Progress
from .rollouts import Prompt, RolloutTrainer
from .rows import Row
from .tensors import as_many
from .tokenizer import Tokenizer
from .tools import ToolListener, Tools

_ENDLESS = 2**30
_KEYS = {
    f"grpo.{name}": name
    for name in (
        "num_generations",
        "num_iterations",
        "beta",
        "epsilon",
        "epsilon_high",
        "delta",
        "importance_sampling_level",
        "mask_truncated_completions",
    )
}


def _as_on_leader(prompts: list[Prompt]) -> list[Prompt]:
    """Rows are sent only if they differ, since their columns may hold what cannot be pickled."""
    if ranks.company() == 1 or ranks.are_alike(
        "the prompts",
        hash(tuple(tuple(one.ids + [crc32(name.encode()) for name in one.images]) for one in prompts)),
    ):
        return prompts
    return ranks.on_leader("the prompts", lambda: prompts)


class GRPOTrainer(RolloutTrainer):
    args: GRPOConfig
    _judged_by = "reward"

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        reward_funcs: Callable[..., Any] | Sequence[Callable[..., Any]],
        args: GRPOConfig | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Tokenizer | None = None,
        *,
        callbacks: Iterable[Any] | None = None,
        peft_config: LoraConfig | None = None,
        tools: Iterable[Callable[..., Any]] | None = None,
        **others: Any,
    ) -> None:
        config = GRPOConfig() if args is None else args
        require_ours("GRPOTrainer", "args", config, GRPOConfig)
        self._judge = Judge(as_many(reward_funcs), config.reward_weights)
        self._tools = Tools(tools or ())
        super().__init__(model, config, processing_class, callbacks, peft_config, others)
        self._fit_batch_to_groups()
        self.train_dataset = train_dataset
        self.eval_dataset = eval_dataset
        self._prompts: list[Prompt] = []  # of the run that is under way, held-out ones too
        self.fire("on_init_end")

    @property
    def last_completions(self) -> dict[str, list[Any]]:
        """The latest batch as columns: `prompt`, `completion`, each reward, and those of `log_extra`."""
        return self._judge.table

    def _fit_batch_to_groups(self) -> None:
        """The batch counts completions, as in TRL. If it splits a group, Unsloth's rule mends it."""
        args, owner = self.args, "GRPOConfig"
        group = whole_number(owner, "num_generations", args.num_generations, 2)
        if self._rows_of_one_rank() % group != 0:
            warn(
                f"a step of {self._rows_of_one_rank()} completions holds no whole groups of "
                f"num_generations={group}, "
                f"so per_device_train_batch_size is set to {group}"
            )
            args.per_device_train_batch_size = group
        one_step = {
            "steps_per_generation": args.gradient_accumulation_steps,
            "generation_batch_size": self._rows_per_step(),
        }
        for name, value in one_step.items():
            choose(owner, name, getattr(args, name), dict.fromkeys([None, value]))

    def _prompts_per_step(self) -> int:
        return self._rows_per_step() // self.args.num_generations

    def _prompt_keys(self) -> Keys:
        keys = super()._prompt_keys()
        keys.set("tools.schemas", self._tools.schemas or None, "tools")
        return keys

    def _question_in(self, row: Row, where: str) -> Row:
        question = super()._question_in(row, where)
        if not self._tools.schemas:
            return question
        if not is_conversation(row["prompt"]):
            raise InputError(f"{where}: tools are shown by the chat template, so give the prompt as messages")
        return {**question, "tools": self._tools.schemas}

    def _line(self, prompt: Prompt) -> dict[str, object]:
        """The core renders a tool's result itself, with the variables that the prompt had."""
        variables = (
            {**(self.args.chat_template_kwargs or {}), **(prompt.row.get("chat_template_kwargs") or {})}
            if self._tools.schemas
            else {}
        )
        return super()._line(prompt) | {
            "tools": self._tools.schemas or None,
            "chat_template_kwargs": variables,
        }

    def _lines(self, held_out: Any) -> Iterator[object]:
        if held_out is None:
            self._prompts.clear()
        lines: list[object] = []
        for prompt in _as_on_leader(self._train_prompts if held_out is None else held_out):
            answer = prompt.row.get("answer")
            line = {
                name: value for name, value in self._line(prompt).items() if value or name == "prompt_keys"
            }
            lines.append(
                line | {"index": len(self._prompts), "answer": None if answer is None else str(answer)}
            )
            self._prompts.append(prompt)
        return iter(lines)

    def _progress(self) -> Progress:
        return Judging(self, self.args, self._judge, self._prompts, AnswerReader(self._text()), self._tools)

    def _set_sampling(self, keys: Keys) -> None:
        super()._set_sampling(keys)
        turns = self.args.max_tool_calling_iterations
        keys.set("tools.max_turns", _ENDLESS if turns is None else turns, "max_tool_calling_iterations")

    def _run(self, keys: Keys, progress: Progress) -> str:
        args = self.args
        keys.take(args, _KEYS)
        keys.set("tools.schemas", self._tools.schemas or None, "tools")
        keys.set("training.micro_batch_size", self._rows_of_one_rank() // args.num_generations)
        losses = {name: name for name in ("grpo", "dapo", "bnpo", "dr_grpo")}
        keys.set("grpo.loss_type", choose("GRPOConfig", "loss_type", args.loss_type, losses))
        keys.set("grpo.scale_rewards", args.scale_rewards, "scale_rewards")
        self._set_sampling(keys)
        self._set_order_and_dropout(keys)
        for key in ("evaluation.num_samples", "inference_config"):
            keys.set(key, None)
        rewards = to_json(self._judge.entries(), "reward_weights")
        return self.model.core.grpo(keys.json(), self._making(self._train_encoder), rewards, progress)

    def _score(self, rows: Any) -> dict[str, float]:
        """One completion of each prompt, sampled as in training."""
        keys = Keys("GRPOConfig")
        self._set_sampling(keys)
        if not self._is_training:
            self.model.share_tokenizer(self.processing_class)

        def attempt(first: int, own: Sequence[Prompt]) -> list[Any]:
            lines = [
                self._line(prompt) | {"index": index, "images": located(prompt.images)}
                for index, prompt in enumerate(own, first)
            ]
            with ToolListener(self._tools, self.model, not self.args.disable_tqdm) as listener:
                text = to_json(lines, "eval_dataset")
                return list(
                    json.loads(self.model.core.attempt(text, keys.json(), self.model.uses_adapter, listener))
                )

        rows = _as_on_leader(rows)
        attempts = ranks.divided("evaluate", None, rows, attempt)
        return ranks.on_leader("evaluate", lambda: self._judge_attempts(rows, attempts))

    def _judge_attempts(self, rows: list[Prompt], attempts: list[Any]) -> dict[str, float]:
        reader = AnswerReader(self._text())
        completions = [
            Completion(
                prompt.row,
                one["text"],
                one["ids"],
                one["messages"] or [reader.message(one["text"], one["ids"])],
            )
            for prompt, one in zip(rows, attempts, strict=True)
        ]
        figures: dict[str, list[float]] = {"completions/mean_length": [one["own_tokens"] for one in attempts]}
        scores = [
            self._judge.score(index, completions, self.state, figures)
            for index in range(len(self._judge.names))
        ]
        for name, own in zip(self._judge.names, scores, strict=True):
            note_spread(name, own, figures)
        totals = [
            math.fsum(
                weight * score
                for weight, score in zip(self._judge.weights, own, strict=True)
                if not math.isnan(score)
            )
            for own in zip(*scores, strict=True)
            if not all(map(math.isnan, own))
        ]
        reward = statistics.fmean(totals or [0])
        return {"reward": reward} | {name: statistics.fmean(values) for name, values in figures.items()}
