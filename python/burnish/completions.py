"""`fast_generate` as in vLLM: texts in, and texts out."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from .arguments import Config, Others, require_ours, whole_number
from .devices import next_seed
from .errors import InputError
from .generation import answer_prompts, output_keys, sampling_keys
from .images import PixelValues
from .keys import Keys
from .listener import Listener
from .model_state import ModelState
from .tensors import as_many


@dataclasses.dataclass(init=False)
class StructuredOutputsParams(Config):
    choice: Sequence[str] | None = None
    json: Any = None
    json_object: bool = False

    _others: ClassVar[Others] = Others(
        lacking={
            "regex grammar structural_tag": (
                "Answers can be held only to a list of texts or to a JSON schema. Use choice or json"
            ),
            "whitespace_pattern": (
                "The white space in JSON cannot be chosen. Leave it out, and reformat the answer"
            ),
        }
    )


@dataclasses.dataclass(init=False)
class SamplingParams(Config):
    n: int = 1
    temperature: float = 1.0
    top_k: int = -1
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    max_tokens: int | None = 16
    seed: int | None = None
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    logprobs: int | None = None
    structured_outputs: StructuredOutputsParams | None = None

    _others: ClassVar[Others] = Others(
        lacking={
            "presence_penalty frequency_penalty": "The only penalty is repetition_penalty. Use that",
            "min_tokens": "Answers have no least length. ignore_eos=True goes on to max_tokens",
            "bad_words logit_bias": (
                "Single tokens cannot be banned or favoured. structured_outputs restricts the whole answer"
            ),
            "guided_decoding": (
                "This is vLLM's older name. Use structured_outputs=StructuredOutputsParams(...)"
            ),
            "skip_special_tokens": (
                "The text never has special tokens. For them, decode the answer's token_ids"
            ),
        },
        only={"skip_special_tokens": True},
    )


@dataclasses.dataclass(frozen=True)
class LoRARequest:
    lora_path: Path


@dataclasses.dataclass(frozen=True)
class Logprob:
    logprob: float
    decoded_token: str


@dataclasses.dataclass(frozen=True)
class CompletionOutput:
    text: str
    token_ids: list[int]
    finish_reason: str
    logprobs: list[dict[int, Logprob]] | None = None  # of each token, and of the likeliest in its place
    probabilities: dict[str, float] | None = None  # of each choice


@dataclasses.dataclass(frozen=True)
class RequestOutput:
    prompt: str
    prompt_token_ids: list[int]
    outputs: list[CompletionOutput]


def complete(
    model: ModelState, texts: Any, params: SamplingParams, with_adapter: bool
) -> list[RequestOutput]:
    owner = "SamplingParams"
    require_ours("fast_generate", "sampling_params", params, SamplingParams)
    tokenizer = model.tokenizer
    if tokenizer is None:
        raise InputError("fast_generate takes text, and the model has no tokenizer. Use generate")
    requests = [texts] if isinstance(texts, Mapping) else as_many(texts)
    texts = [one.get("prompt") if isinstance(one, Mapping) else one for one in requests]
    images = [
        (one.get("multi_modal_data") or {}).get("image") for one in requests if isinstance(one, Mapping)
    ]
    expanded, pixels = texts, PixelValues.of(None, len(texts))
    if any(image is not None for image in images):
        expanded, pixels = tokenizer.image_text().expand(texts, images)
    prompts = [tokenizer.ids_with_one_bos(text) for text in expanded]
    count = whole_number(owner, "n", params.n)
    ends = (
        []
        if params.ignore_eos
        else as_many(model.generation_config.eos_token_id) + as_many(tokenizer.eos_token_id)
    )
    keys = Keys(owner, {"generation.eos_tokens": ends + as_many(params.stop_token_ids)})
    keys.set("seed", next_seed() if params.seed is None else params.seed, "seed")
    keys.set("generation.max_generation_steps", params.max_tokens or model.max_seq_length, "max_tokens")
    sampling_keys(keys, params)
    wanted = params.structured_outputs or StructuredOutputsParams()
    require_ours(owner, "structured_outputs", wanted, StructuredOutputsParams)
    output_keys(
        keys, wanted.choice, {"type": "object"} if wanted.json_object else wanted.json, params.logprobs
    )
    answers = iter(
        answer_prompts(
            model,
            [ids for ids in prompts for _ in range(count)],
            keys,
            params.stop,
            with_adapter,
            Listener(),
            pixels.repeated(count),
        )
    )

    def output(answer: dict[str, Any]) -> CompletionOutput:
        text, ids = answer["completion"], answer["completion_ids"]
        if params.include_stop_str_in_output:
            whole = tokenizer.decode(ids, skip_special_tokens=True)
            text += min((stop for stop in as_many(params.stop) if stop in whole), key=whole.find, default="")
        logprobs = [
            {one["id"]: Logprob(one["logprob"], one["token"]) for one in [own, *own["top_logprobs"]]}
            for own in answer.get("logprobs", [])
        ]
        return CompletionOutput(
            text, ids, answer["finish_reason"], logprobs or None, answer.get("probabilities")
        )

    return [
        RequestOutput(text, ids, [output(next(answers)) for _ in range(count)])
        for text, ids in zip(texts, prompts, strict=True)
    ]
