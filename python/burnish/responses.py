"""Unsloth's `train_on_responses_only`: labels only between the headers of the assistant and of the user."""

import re
from typing import Any, TypeVar

import numpy as np

from .arguments import Others, require_ours
from .errors import InputError
from .examples import IGNORED, Example, Examples, shared_start
from .sft import SFTTrainer
from .tokenizer import Tokenizer

MASKING = Others(
    idle="force_match num_proc tokenizer",
    lacking={
        "return_function": (
            "It masks a trainer's rows, and makes no function. Read the labels in trainer.train_dataset"
        ),
        "last_response_only": (
            "Every response is trained. For the last alone, give rows of prompt and completion"
        ),
        "mask_out_tokens": (
            "Single tokens are not masked. Give rows of input_ids and labels, with -100 for those"
        ),
    },
)
AnyTrainer = TypeVar("AnyTrainer", bound=SFTTrainer)


def _any_stop_token(tokenizer: Tokenizer) -> str:
    """A regular expression for the tokens that end the assistant's turns."""
    core, template = tokenizer.as_it_is_now()
    return "|".join(re.escape(core.token(id)) for id in template.end_of_turn_tokens(core)) or "(?!)"


def _as_decoded(text: str, tokenizer: Tokenizer) -> bytes:
    """As it comes back from the tokenizer, which may take the white space beside a special token."""
    return tokenizer.core.decode_with_ends(tokenizer.ids_of(text, False))[0]


def _two_exchanges() -> tuple[list[str], list[dict[str, str]]]:
    marks = ["QUESTION1", "ANSWER1", "QUESTION2", "ANSWER2"]
    roles = ["user", "assistant"] * 2
    return marks, [{"role": role, "content": mark} for role, mark in zip(roles, marks, strict=True)]


def _stops_of_earlier_turns(tokenizer: Tokenizer) -> dict[int, int]:
    """With channels, an earlier answer ends in a token at which nothing stops. This maps it to the last's."""
    if not tokenizer.as_it_is_now()[1].has_channels:
        return {}
    marks, turns = _two_exchanges()
    text = tokenizer.apply_chat_template(turns, tokenize=False)
    earlier, last = (tokenizer.ids_of(text.partition(mark)[2], False)[:1] for mark in marks[1::2])
    return dict(zip(earlier, last, strict=False))


def _headers_of_template(tokenizer: Tokenizer) -> tuple[str, str]:
    """What the template writes before a later message of the user's, and before an answer."""
    marks, turns = _two_exchanges()
    text = tokenizer.apply_chat_template(turns, tokenize=False)
    question_end, answer_end, next_question_end, last_end = (text.partition(mark)[2] for mark in marks)
    before_answer, before_question = question_end.partition(marks[1])[0], answer_end.partition(marks[2])[0]
    # Each starts with what ends the turn before it, which is no part of a header.
    stop = re.match(rf"\s*(?:{_any_stop_token(tokenizer)})\s*", before_question)
    instruction = before_question[stop.end() if stop else shared_start(before_question, last_end) :]
    user_end = tokenizer.apply_chat_template(turns[:3], tokenize=False).partition(marks[2])[2]
    response = before_answer.removeprefix(user_end)
    if tokenizer.as_it_is_now()[1].has_channels:  # every message ends alike, and the model picks its channel
        prompt = tokenizer.apply_chat_template(turns[:3], tokenize=False, add_generation_prompt=True)
        instruction = before_question.removeprefix(user_end)
        response = prompt.partition(marks[2])[2].removeprefix(user_end)
    if not response.strip():  # as in Mistral's, where the end of the question is the only header
        response = before_answer.rstrip()
    if not instruction.strip() or not response.strip() or response not in next_question_end:
        raise InputError("the chat template's headers are not clear. Give instruction_part and response_part")
    return instruction, response


def _run_of_results(tokenizer: Tokenizer, response: str, stop: str) -> str | None:
    """A regular expression for the results of tools, if the model goes on from them with no header."""
    name, id = "NAME1", "CALL00001"
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": {}}}
    turns = [
        {"role": "user", "content": "QUESTION1"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "RESULT1", "name": name, "tool_call_id": id},
        {"role": "assistant", "content": "ANSWER1"},
    ]
    try:
        text = _as_decoded(tokenizer.apply_chat_template(turns, tokenize=False), tokenizer).decode()
    except InputError:
        return None
    before, result, after = text.partition("QUESTION1")[2].partition("ANSWER1")[0].partition("RESULT1")
    *ended, opening = re.split(stop, before.rpartition(response)[2])
    opening = re.escape(re.split(f"{name}|{id}", opening)[0].strip())
    closing = re.search(r"[<\[][^<\[]*$", after.rstrip())
    if not (result and ended and opening and closing) or response in after:
        return None
    return rf"{opening}.*?(?:{re.escape(closing[0])}(?!\s*(?:{stop})?{opening})|\Z)"


def _between_turns(tokenizer: Tokenizer, response: str) -> re.Pattern[bytes]:
    """Its group is what others write after a turn of the model's, such as tools and their results."""
    stop = _any_stop_token(tokenizer)
    results = _run_of_results(tokenizer, response, stop) if tokenizer.chat_template else None
    header = re.escape(response)  # which may begin with the token that ends the user's turn
    gap = rf"{results or '(?!)'}|(?=\S).*?{header}"
    return re.compile(rf"(?!{header})(?:{stop})\s*({gap})".encode(), re.DOTALL)


def _only_responses(
    example: Example,
    tokenizer: Tokenizer,
    instruction: bytes,
    response: bytes,
    between: re.Pattern[bytes],
    stops: dict[int, int],
) -> Example:
    text, ends = tokenizer.core.decode_with_ends(example.ids.tolist())
    is_trained = np.zeros(len(ends), bool)
    labels = example.labels.copy()
    position = text.find(response)
    while position >= 0:
        begin = position + len(response)
        end = text.find(instruction, begin)
        end = len(text) if end < 0 else end
        # A token counts by where its text ends.
        first, last = np.searchsorted(ends, [begin, end], side="right")
        is_trained[first:last] = True
        if first < last and end < len(text):
            labels[last - 1] = stops.get(labels[last - 1], labels[last - 1])
        position = text.find(response, end)
    for gap in between.finditer(text):
        first, last = np.searchsorted(ends, gap.span(1), side="right")
        is_trained[first:last] = False
    return example._replace(labels=labels).only_where(is_trained)


def train_on_responses_only(
    trainer: AnyTrainer, instruction_part: str | None = None, response_part: str | None = None, **others: Any
) -> AnyTrainer:
    """Without the two parts, it finds them in the chat template."""
    owner = "train_on_responses_only"
    require_ours(owner, "trainer", trainer, SFTTrainer)
    MASKING.check(owner, others)
    tokenizer = trainer.processing_class
    if tokenizer is None:
        raise InputError(f"{owner} needs a tokenizer. Give the trainer a processing_class")
    if instruction_part is None and response_part is None:
        instruction_part, response_part = _headers_of_template(tokenizer)
    instruction, response = (_as_decoded(part or "", tokenizer) for part in (instruction_part, response_part))
    if not instruction or not response:
        raise InputError(f"{owner} takes both instruction_part and response_part, or neither")
    between = _between_turns(tokenizer, response.decode())
    stops = _stops_of_earlier_turns(tokenizer)

    def masked(rows: Examples | None) -> Examples | None:
        if rows is None:
            return None
        kept = Examples(
            _only_responses(example, tokenizer, instruction, response, between, stops)
            for example in rows.examples
        )
        if all((example.labels == IGNORED).all() for example in kept.examples):
            raise InputError(
                f"{owner}: no row has anything after {response_part!r}. "
                "Check that against the first row, or raise "
                f"max_length: {tokenizer.decode(rows.examples[0].ids)[:300]!r}"
            )
        return kept

    trainer.mask_with(masked)
    return trainer
