"""What the trainers share whose model answers prompts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .arguments import Others, refuse, require_ours, whole_number
from .completions import SamplingParams
from .configs import RolloutConfig
from .encoding import RowEncoder, bound_images
from .errors import InputError, warn
from .generation import sampling_keys
from .images import images_column
from .keys import Keys
from .rows import Row, read_rows
from .tensors import as_many
from .tokenizer import Tokenizer
from .trainer import Trainer

_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
# Of `vllm_sampling_params`: the trainer's own arguments hold for these, and a stop string is always kept.
ROLLOUTS = Others(
    used=" ".join([*_SAMPLING, "stop", "stop_strings"]),
    idle="seed n max_tokens include_stop_str_in_output",
    lacking={
        "ignore_eos": "A completion ends at its stop token. Reward its length with burnish.rewards.length",
        "stop_token_ids": (
            "The model's own stop tokens end a completion. Add to model.generation_config.eos_token_id"
        ),
        "do_sample": "Completions in training are always sampled. For less variety, lower temperature",
    },
    only={"do_sample": True},
)


class Prompt(NamedTuple):
    row: Row
    ids: list[int]
    keys: list[int]  # hashes, by which the core tells held-out prompts from trained ones
    images: list[str]  # by name


class RolloutTrainer(Trainer):
    args: RolloutConfig
    _train_encoder: RowEncoder | None = None
    _train_prompts: list[Prompt]

    def _prompts_per_step(self) -> int:
        return self._rows_per_step()

    def _text(self) -> Tokenizer:
        if self.processing_class is None:
            raise InputError(
                f"{type(self).__name__} needs a tokenizer, and the model has none. "
                "Give the trainer a processing_class"
            )
        return self.processing_class

    def _prompt_keys(self) -> Keys:
        keys = Keys(type(self.args).__name__, {"data.rules": "trl"})
        keys.set("data.template_variables", self.args.chat_template_kwargs, "chat_template_kwargs")
        return keys

    def _encoder(self) -> RowEncoder:
        return RowEncoder(self._text(), self._prompt_keys())

    def _question_in(self, row: Row, where: str) -> Row:
        """As in TRL, the other columns are for the reward functions, and may give the answer away."""
        if "prompt" not in row:
            raise InputError(
                f"{where}: it has no column 'prompt', only {', '.join(map(str, row))}. "
                "Rename the one to be answered"
            )
        seen = (
            ("image", "images")
            if {"image", "images"} & row.keys() and self._text().image_text().core.are_taken
            else ()
        )
        return {name: row[name] for name in ("prompt", *seen, "tools", "chat_template_kwargs") if name in row}

    def _read(self, dataset: Any, name: str, encoder: RowEncoder) -> list[Prompt]:
        args = self.args
        most = args.max_steps * self._prompts_per_step() if (args.max_steps or 0) > 0 else None
        rows = list(read_rows(dataset, name, most if name == "train_dataset" else None))
        asked = (self._question_in(row, f"{name}[{index}]") for index, row in enumerate(rows))
        encoded = list(encoder.encode(asked, name, as_prompts=True))
        prompts = [
            Prompt(row, own[0].ids, own[0].prompt_keys, own[0].images)
            for row, own in zip(rows, encoded, strict=True)
        ]
        if args.max_prompt_length is None:
            return prompts
        length = whole_number(type(args).__name__, "max_prompt_length", args.max_prompt_length)
        if cut := sum(len(prompt.ids) > length for prompt in prompts):
            warn(f"{name}: {cut:,} prompts lose their start, to fit max_prompt_length={length}")
        encoder.cut_lengths += [len(prompt.ids) for prompt in prompts if len(prompt.ids) > length]
        return [prompt._replace(ids=prompt.ids[-length:]) for prompt in prompts]

    def _read_held_out(self, dataset: Any, name: str) -> list[Prompt]:
        return self._read(dataset, name, self._encoder())

    def _settle_template(self) -> None:
        self._train_encoder = self._encoder()
        self._train_prompts = self._read(self.train_dataset, "train_dataset", self._train_encoder)
        self._train_encoder.keep_template_as_trained()

    def _lines(self, held_out: Any) -> Iterator[object]:
        return map(self._line, self._train_prompts if held_out is None else held_out)

    def _line(self, prompt: Prompt) -> dict[str, object]:
        return {"input_ids": prompt.ids, "prompt_keys": prompt.keys} | images_column(prompt.images)

    def _sampling(self) -> SamplingParams:
        args, owner = self.args, type(self.args).__name__
        params = SamplingParams(**{name: getattr(args, name) for name in _SAMPLING})
        changes = {
            "stop" if name == "stop_strings" else name: value
            for name, value in (args.generation_kwargs or {}).items()
        }
        if (of_vllm := args.vllm_sampling_params) is not None:
            require_ours(owner, "vllm_sampling_params", of_vllm, SamplingParams)
            changes |= {name: getattr(of_vllm, name) for name in of_vllm.given}
        for name, value in changes.items():
            if name in (*_SAMPLING, "stop"):
                setattr(params, name, value)
            elif ROLLOUTS.has(name):
                ROLLOUTS.check(f"{owner}'s sampling", {name: value})
            else:
                refuse("generation_kwargs", name, value, f"It takes {', '.join(_SAMPLING)} and stop_strings")
        return params

    def _set_sampling(self, keys: Keys) -> None:
        sampling = self._sampling()
        sampling_keys(keys, sampling)
        keys.take(self.args, {"generation.max_generation_steps": "max_completion_length", "seed": "seed"})
        keys.set("generation.stop", [stop.replace("\\", "\\\\") for stop in as_many(sampling.stop)], "stop")
        keys.set(
            "generation.eos_tokens",
            as_many(self._text().eos_token_id) + as_many(self.model.generation_config.eos_token_id),
        )
        keys.set("generation.max_prompt_length", None)
        keys.set("system", "")
        bound_images(keys, self._text())

    def _set_order_and_dropout(self, keys: Keys) -> None:
        if not self.args.shuffle_dataset:
            keys.set("data.shuffle", False)
        if self.args.disable_dropout:
            keys.set("model.lora_dropout", 0)
