"""Transformers' `GenerationConfig`."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from .arguments import Config, Others
from .errors import InputError
from .hub import HubAccess


@dataclasses.dataclass(init=False)
class GenerationConfig(Config):
    """What is not given is taken from the model's own."""

    max_new_tokens: int | None = None
    max_length: int | None = None
    do_sample: bool = False
    temperature: float | None = 1.0
    top_k: int | None = 50
    top_p: float | None = 1.0
    min_p: float | None = None
    repetition_penalty: float | None = 1.0
    eos_token_id: int | Sequence[int] | None = None
    pad_token_id: int | None = None
    stop_strings: str | Sequence[str] | None = None
    num_return_sequences: int = 1
    return_dict_in_generate: bool = False

    _others: ClassVar[Others] = Others(
        idle="use_cache cache_implementation cache_config bos_token_id disable_compile compile_config "
        "tokenizer early_stopping length_penalty low_memory prefill_chunk_size synced_gpus token_type_ids "
        "renormalize_logits",
        lacking={
            "min_length min_new_tokens": (
                "Answers have no least length. eos_token_id=[] goes on to max_new_tokens"
            ),
            "max_time": "There is no limit of time. A function in stopping_criteria can watch the clock",
            "no_repeat_ngram_size": "Repeated phrases cannot be banned. Use repetition_penalty",
            "bad_words_ids suppress_tokens begin_suppress_tokens sequence_bias": (
                "Single tokens cannot be banned or favoured. choices and json_schema restrict the whole "
                "answer"
            ),
            "logits_processor prefix_allowed_tokens_fn": (
                "Python cannot change the logits while generating. choices and json_schema restrict the "
                "whole answer"
            ),
            "penalty_alpha epsilon_cutoff eta_cutoff top_h typical_p": (
                "That way of sampling is not built. Use top_k, top_p or min_p"
            ),
            "num_beams": (
                "There is no beam search. Sample several answers, with do_sample=True and "
                "num_return_sequences"
            ),
            "output_scores output_logits": (
                "generate keeps no logits. Give logprobs=N and return_dict_in_generate=True, or call "
                "model(sequences).logits"
            ),
            "output_attentions output_hidden_states inputs_embeds": (
                "A model takes ids and gives logits. For what lies between, load its export in Transformers"
            ),
            "past_key_values": "The KV cache lasts for one call. Give the whole conversation's ids each time",
            "assistant_model": "There is no speculative decoding. Leave it out: the answers are the same",
            "forced_bos_token_id forced_eos_token_id": (
                "No token can be forced. Add it to the prompt, or to the answer afterwards"
            ),
        },
        only={"num_beams": 1, "typical_p": 1.0},
    )

    @classmethod
    def of_model(cls, folder: Path, stop_tokens: list[int] | None) -> "GenerationConfig":
        """The core warns of any other key in the file that would have an effect."""
        file = folder / "generation_config.json"
        stored = {"eos_token_id": stop_tokens} | (json.loads(file.read_bytes()) if file.exists() else {})
        return cls(**{name: value for name, value in stored.items() if name in cls.__dataclass_fields__})

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **changes: Any) -> "GenerationConfig":
        folder = HubAccess.take_from(changes).fetch(name, "generation_config.json")
        if not (folder / "generation_config.json").exists():
            raise InputError(f"{name} has no generation_config.json. Make a GenerationConfig of your own")
        config = cls.of_model(folder, None)
        config.update(**changes)
        return config

    def update(self, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(self, name, value)
