"""`generate` as in Transformers."""

import copy
import json
from collections.abc import Callable, Sequence
from typing import Any

from . import ranks
from .arguments import require_ours, whole_number
from .devices import next_seed
from .errors import InputError, warn
from .generation_config import GenerationConfig
from .images import PixelValues, located
from .keys import Keys, to_json
from .listener import Listener
from .model_state import ModelState
from .tensors import BatchEncoding, Tensor, as_list, as_many, token_ids


def sampling_keys(keys: Keys, source: Any, samples: bool = True) -> None:
    """From any config with the five usual fields, where None is off."""
    samples = samples and source.temperature != 0
    off = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    for name, neutral in off.items():
        value = getattr(source, name)
        if samples or name == "repetition_penalty":
            keys.set(
                f"generation.{name}",
                neutral if value is None or (name, value) == ("top_k", -1) else value,
                name,
            )
    if not samples:
        keys.set("generation.temperature", 0)


def output_keys(keys: Keys, choices: Any, schema: Any, logprobs: Any) -> None:
    """A schema is a dict, JSON text, or a Pydantic model."""
    if choices is not None:
        if isinstance(choices, str) or not all(isinstance(choice, str) for choice in as_many(choices)):
            raise InputError(f"the choices are {choices!r:.80}. Give a list of texts")
        keys.set("generation.choices", choices, "choices")
    if schema is not None:
        if hasattr(schema, "model_json_schema"):
            schema = schema.model_json_schema()
        text = schema if isinstance(schema, str) else to_json(schema, "json_schema")
        keys.set("generation.json_schema", text, "json_schema")
    if logprobs is not None:
        keys.set("generation.logprobs", logprobs, "logprobs")


def _stop_strings(stops: Any) -> list[str]:
    if not all(isinstance(stop, str) and stop for stop in as_many(stops)):
        raise InputError(
            f"the stop strings are {stops!r:.80}. Give text that is not empty, or a list of that"
        )
    return as_many(stops)


def answer_prompts(
    model: ModelState,
    prompts: list[list[int]],
    keys: Keys,
    stops: Any,
    with_adapter: bool,
    listener: Listener,
    pixels: PixelValues,
) -> list[Any]:
    """Ranks share the prompts out, unless each has a listener that must hear every token."""
    keys.set("data.max_image_tokens", pixels.max_image_tokens, "max_image_tokens")
    seen = list(zip(prompts, pixels.rows, strict=True))
    subject = (model.history, seen, keys.values() | {"seed": None}, _stop_strings(stops), with_adapter)

    def answer(first: int, given: Sequence[tuple[list[int], Sequence[str]]]) -> list[Any]:
        own = [(ids, located(images)) for ids, images in given]
        with listener:
            stop_strings = _stop_strings(stops)
            return list(
                json.loads(model.core.generate(own, first, keys.json(), stop_strings, with_adapter, listener))
            )

    with model.with_its_ranks():
        keys.set("seed", ranks.leaders("generate", keys.values()["seed"]), "seed")
        if isinstance(listener, _TokenListener):
            with ranks.alone():
                return answer(0, seen)
        return ranks.divided("generate", subject, seen, answer)


class StoppingCriteria:
    """A subclass is called with one row's ids at a time, as an array of [1, length], and None for scores."""


class StoppingCriteriaList(list[Callable[..., Any]]):
    pass


class _TokenListener(Listener):
    def __init__(
        self, prompts: list[list[int]], streamer: Any, criteria: Sequence[Callable[..., Any]]
    ) -> None:
        super().__init__()
        self._sequences = [list(prompt) for prompt in prompts]
        self._streamer = streamer
        self._criteria = criteria

    def on_token(self, prompt: int, token: int) -> bool:
        self._sequences[prompt].append(token)
        if self._streamer is not None:
            self._streamer.put(Tensor.of([token]))
        return not any(is_done(Tensor.of([self._sequences[prompt]]), None) for is_done in self._criteria)


def _settled(model: ModelState, given: GenerationConfig | None, changes: dict[str, Any]) -> GenerationConfig:
    require_ours("generate", "model.generation_config", model.generation_config, GenerationConfig)
    if given is not None:
        require_ours("generate", "generation_config", given, GenerationConfig)
        changes = {
            name: getattr(given, name) for name in given.given if getattr(given, name) is not None
        } | changes
    config = copy.copy(model.generation_config)
    config.update(**changes)
    unused = [
        name for name in ("temperature", "top_k", "top_p", "min_p") if changes.get(name) not in (None, 0, 1)
    ]
    if unused and not config.do_sample and changes.get("temperature") != 0:
        warn(
            f"decoding is greedy, so {' and '.join(unused)} will change nothing. "
            "Give do_sample=True to sample"
        )
    if "max_length" in changes and "max_new_tokens" not in changes:
        config.max_new_tokens = None
    return config


def _rows_and_prompts(
    inputs: Any, mask: Any, config: GenerationConfig
) -> tuple[list[list[int]], list[list[int]]]:
    """With their padding, and without."""
    rows = as_list(inputs)
    if not isinstance(rows, Sequence) or isinstance(rows, str) or not rows:
        raise InputError(
            f"generate takes ids, as in generate(**tokenizer(text, return_tensors='pt')), not {inputs!r:.80}"
        )
    mask = as_list(mask)
    if isinstance(as_list(rows[0]), int):
        rows, mask = [rows], None if mask is None else [mask]
    rows = [token_ids(row, "generate's input_ids") for row in rows]
    if len(set(map(len, rows))) > 1:
        raise InputError("generate's input_ids have different lengths. Give the tokenizer padding=True")
    if mask is None:  # as in Transformers, a pad token that is no EOS marks padding
        pads = set(as_many(config.pad_token_id)) - set(as_many(config.eos_token_id))
        return rows, [[id for id in row if id not in pads] for row in rows]
    if [len(as_many(kept)) for kept in as_many(mask)] != list(map(len, rows)):
        raise InputError("generate's attention_mask must have the shape of its input_ids")
    return rows, [
        [id for id, keep in zip(row, kept, strict=True) if keep] for row, kept in zip(rows, mask, strict=True)
    ]


def _new_tokens(config: GenerationConfig, prompt_length: int) -> int:
    if config.max_new_tokens is not None:
        return whole_number("generate", "max_new_tokens", config.max_new_tokens)
    if config.max_length is not None:
        return whole_number("generate", "max_length", config.max_length, prompt_length + 1) - prompt_length
    return 20  # Transformers' default


def generate(
    model: ModelState,
    inputs: Any,
    generation_config: GenerationConfig | None,
    *,
    input_ids: Any = None,
    attention_mask: Any = None,
    pixel_values: Any = None,
    streamer: Any = None,
    stopping_criteria: Sequence[Callable[..., Any]] | None = None,
    choices: Sequence[str] | None = None,
    json_schema: Any = None,
    logprobs: int | None = None,
    **changes: Any,
) -> Any:
    inputs = input_ids if inputs is None else inputs
    if hasattr(inputs, "keys"):
        named = dict(inputs.items())
        inputs, attention_mask = named["input_ids"], named.get("attention_mask", attention_mask)
        pixel_values = named.get("pixel_values", pixel_values)
    try:
        config = _settled(model, generation_config, changes)
        copies = whole_number("generate", "num_return_sequences", config.num_return_sequences)
        rows, prompts = (
            [row for row in part for _ in range(copies)]
            for part in _rows_and_prompts(inputs, attention_mask, config)
        )
        pixels = PixelValues.of(pixel_values, len(rows) // copies).repeated(copies)
        stop_tokens = as_many(config.eos_token_id)
        keys = Keys(
            "generate",
            {"seed": next_seed(), "generation.max_generation_steps": _new_tokens(config, len(rows[0]))},
        )
        keys.set("generation.eos_tokens", stop_tokens, "eos_token_id")
        sampling_keys(keys, config, config.do_sample)
        output_keys(keys, choices, json_schema, logprobs)
        if logprobs is not None and not config.return_dict_in_generate:
            raise InputError("generate's logprobs come in a dict. Give return_dict_in_generate=True too")
        if streamer is not None:
            if len(rows) > 1:
                raise InputError(f"a streamer shows one answer, and there are {len(rows)}. Give one prompt")
            streamer.put(Tensor.of(rows))
        listens = streamer is not None or stopping_criteria
        listener = _TokenListener(rows, streamer, stopping_criteria or []) if listens else Listener()
        answers = answer_prompts(
            model, prompts, keys, config.stop_strings, model.uses_adapter, listener, pixels
        )
    finally:
        if streamer is not None:
            streamer.end()  # or a thread that reads it would wait for ever

    sequences = [row + answer["completion_ids"] for row, answer in zip(rows, answers, strict=True)]
    pad = [*as_many(config.pad_token_id), *stop_tokens, 0][0]
    longest = max(map(len, sequences))
    result = Tensor.of([sequence + [pad] * (longest - len(sequence)) for sequence in sequences])
    if not config.return_dict_in_generate:
        return result
    details = [name for name in ("probabilities", "logprobs") if name in answers[0]]
    return BatchEncoding(sequences=result, **{name: [answer[name] for answer in answers] for name in details})
