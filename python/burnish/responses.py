"""Unsloth's `train_on_responses_only`: labels only between the headers of the assistant and of the user."""

from typing import Any, TypeVar

import numpy as np

from .arguments import Others, require_ours
from .errors import InputError
from .examples import IGNORED, Example, Examples, shared_start
from .sft import SFTTrainer
from .tokenizer import Tokenizer

MASKING = Others(idle="force_match num_proc tokenizer", lacking="return_function last_response_only")
AnyTrainer = TypeVar("AnyTrainer", bound=SFTTrainer)


def _headers_of_template(tokenizer: Tokenizer) -> tuple[str, str]:
    """What the template writes before a later message of the user's, and before an answer."""
    marks = ["QUESTION1", "ANSWER1", "QUESTION2", "ANSWER2"]
    turns = [
        {"role": role, "content": mark} for role, mark in zip(["user", "assistant"] * 2, marks, strict=True)
    ]
    text = tokenizer.apply_chat_template(turns, tokenize=False)
    question_end, answer_end, next_question_end, last_end = (text.partition(mark)[2] for mark in marks)
    before_answer, before_question = question_end.partition(marks[1])[0], answer_end.partition(marks[2])[0]
    # Each starts with what ends the turn before it, which is no part of a header.
    instruction = before_question[shared_start(before_question, last_end) :]
    user_end = tokenizer.apply_chat_template(turns[:3], tokenize=False).partition(marks[2])[2]
    response = before_answer.removeprefix(user_end)
    if not response.strip():  # as in Mistral's, where the end of the question is the only header
        response = before_answer.rstrip()
    if not instruction.strip() or not response.strip() or response not in next_question_end:
        raise InputError("the chat template's headers are not clear. Give instruction_part and response_part")
    return instruction, response


def _only_responses(example: Example, tokenizer: Tokenizer, instruction: bytes, response: bytes) -> Example:
    text, ends = tokenizer.core.decode_with_ends(example.ids.tolist())
    is_trained = np.zeros(len(ends), bool)
    position = text.find(response)
    while position >= 0:
        begin = position + len(response)
        end = text.find(instruction, begin)
        end = len(text) if end < 0 else end
        # A token counts by where its text ends.
        first, last = np.searchsorted(ends, [begin, end], side="right")
        is_trained[first:last] = True
        position = text.find(response, end)
    return example.only_where(is_trained)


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
    # As they come back from the tokenizer, which may take the white space beside a special token.
    instruction, response = (
        tokenizer.core.decode_with_ends(tokenizer.ids_of(part or "", False))[0]
        for part in (instruction_part, response_part)
    )
    if not instruction or not response:
        raise InputError(f"{owner} takes both instruction_part and response_part, or neither")

    def masked(rows: Examples | None) -> Examples | None:
        if rows is None:
            return None
        kept = Examples(
            _only_responses(example, tokenizer, instruction, response) for example in rows.examples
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
