"""Unsloth's `apply_chat_template`: a chat template from an example with {SYSTEM}, {INPUT} and {OUTPUT}."""

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from .arguments import require_ours
from .conversations import is_conversation
from .errors import InputError
from .rows import Row, map_rows
from .tensors import as_many
from .tokenizer import Tokenizer

_SYSTEM = "{SYSTEM}"
_USUAL_SYSTEM = "Below are some instructions that describe some tasks."


@dataclasses.dataclass(frozen=True)
class _Layout:
    """A conversation is: opening, input, middle, output, ending; and for each further exchange the same, with
    `between` in place of the opening."""

    opening: str
    middle: str
    ending: str
    between: str


def _between_exchanges(opening: str, middle: str, ending: str) -> str:
    """From an example of one exchange: the part of its opening that leads up to the user's text."""
    end = ending.strip()
    if _SYSTEM in opening:
        return opening.partition(_SYSTEM)[2].removeprefix(ending)
    if end and end in opening:
        return (end + opening.rpartition(end)[2]).removeprefix(ending).removeprefix(end)
    header = middle.removeprefix(end)
    gap = header[: len(header) - len(header.lstrip())]
    if "\n" in gap and gap in opening.rstrip():
        return opening[opening.rstrip().rindex(gap) :]
    return opening if ending != ending.rstrip() else gap + opening


def _layout_of(example: str) -> _Layout:
    texts = re.split(r"\{(?:INPUT|OUTPUT)\}", example)
    marks = re.findall(r"\{(INPUT|OUTPUT)\}", example)
    if not marks or marks != ["INPUT", "OUTPUT"] * (len(marks) // 2) or _SYSTEM in "".join(texts[1:]):
        raise InputError(
            "apply_chat_template: chat_template must have {INPUT} and then {OUTPUT}, once or in turn, and "
            "any {SYSTEM} before them. For Jinja, set tokenizer.chat_template"
        )
    opening, middle, ending = texts[0], texts[1], texts[-1]
    if not middle or len(set(texts[1::2])) > 1 or len(set(texts[2:-1:2])) > 1:
        raise InputError(
            "apply_chat_template: chat_template must have text between {INPUT} and {OUTPUT}, and the same in "
            "each exchange. Check its spaces and line breaks"
        )
    if len(marks) == 2:
        return _Layout(opening, middle, ending, _between_exchanges(opening, middle, ending))
    ending = ending if texts[2].startswith(ending) else ending.rstrip()
    if not texts[2].startswith(ending):
        raise InputError("apply_chat_template: each {OUTPUT} of chat_template must be ended in the same way")
    return _Layout(opening, middle, ending, texts[2].removeprefix(ending))


def _jinja(layout: _Layout, bos: str, system: str | None) -> str:
    def text(value: str) -> str:
        return json.dumps(value, ensure_ascii=False)

    before, has_place, after = layout.opening.partition(_SYSTEM)
    preamble = layout.opening.removesuffix(layout.between)
    if not has_place and layout.between and preamble != layout.opening and "<" not in preamble and preamble:
        # Plain words before the first exchange are its system message.
        before, has_place, after, system = "", _SYSTEM, layout.between, system or preamble
    opening = (
        f"{text(before)} + system + {text(after)}"
        if has_place
        else f'{text(before)} + (system + "\\n\\n" if system else "")'
    )
    usual = (_USUAL_SYSTEM if has_place else "") if system is None else system
    # A space belongs to the token that follows it, so the model writes the one before its answer.
    prompt = layout.middle.rstrip(" ")
    return (
        '{% set has_system = messages[0].role == "system" %}'
        f"{{% set system = messages[0].content if has_system else {text(usual)} %}}"
        f"{{{{ {text(bos)} + {opening} }}}}"
        "{% for message in (messages[1:] if has_system else messages) %}"
        '{% if message.role == "user" %}'
        f'{{{{ ("" if loop.first else {text(layout.between)}) + message.content }}}}'
        '{% elif message.role == "assistant" %}'
        f"{{{{ {text(layout.middle)} + message.content + {text(layout.ending)} }}}}"
        '{% else %}{{ raise_exception("this template has no place for the role " + message.role) }}'
        "{% endif %}{% endfor %}"
        f"{{% if add_generation_prompt %}}{{{{ {text(prompt)} }}}}{{% endif %}}"
    )


def apply_chat_template(
    dataset: Any,
    tokenizer: Tokenizer,
    chat_template: str | None = None,
    default_system_message: str | None = None,
    extra_eos_tokens: Sequence[str] | None = None,
) -> Any:
    """Gives the tokenizer the template that the example shows, and each row its conversation as `text`.

    Without an example, the tokenizer's own template is used. An answer that has no stop token gets the EOS.
    """
    require_ours("apply_chat_template", "tokenizer", tokenizer, Tokenizer)
    if chat_template is not None:
        bos = tokenizer.bos_token or ""
        has_bos = chat_template.startswith(bos) or tokenizer.ids_of("a")[0] == tokenizer.bos_token_id
        # Some tokenizers call the start of every turn their BOS.
        is_header = chat_template.count(bos) > 1
        bos = bos if has_bos and not is_header else ""
        layout = _layout_of(chat_template.removeprefix(bos))
        stops = [token for token in (tokenizer.eos_token, *as_many(extra_eos_tokens)) if token]
        if not stops:
            raise InputError("apply_chat_template: nothing would end an answer. Set tokenizer.eos_token")
        if not any(stop in layout.ending for stop in stops):
            end = layout.ending.rstrip()
            layout = dataclasses.replace(layout, ending=end + stops[0] + layout.ending[len(end) :])
        tokenizer.chat_template = _jinja(layout, bos, default_system_message)

    def with_text(row: Row, index: int) -> Row:
        columns = [name for name in ("conversations", "messages") if is_conversation(row.get(name))]
        if not columns:
            raise InputError(f"dataset[{index}] has no conversations or messages. Call to_sharegpt first")
        try:
            return {**row, "text": tokenizer.apply_chat_template(row[columns[0]], tokenize=False)}
        except InputError as error:
            raise InputError(f"dataset[{index}]: {error}") from None

    return map_rows(dataset, with_text)
