"""Conversations, in the spellings that data sets use, and through a chat template."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _native
from .arguments import refuse
from .errors import InputError
from .images import is_image_part
from .keys import to_json


def standard_role(name: str) -> str:
    """By the command's rule. A tool's turn keeps its name, which tells the trainer how to read it."""
    role = _native.standard_role(name)
    return role if role in ("user", "assistant", name.lower()) else name


def is_conversation(value: Any) -> bool:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return False
    first = next(iter(value), None)
    return isinstance(first, Mapping) and ("role" in first or "from" in first)


def standard_messages(conversation: Any, aliases: Mapping[str, str] | None = None) -> list[dict[str, Any]]:
    """ShareGPT's `from` and `value` become `role` and `content`."""
    if not is_conversation(conversation):
        raise InputError(f"expected a list of messages with a role and a content, found {conversation!r:.80}")
    messages = []
    for given in conversation:
        if not isinstance(given, Mapping):
            raise InputError(f"expected a message with a role and a content, found {given!r:.80}")
        # A table gives every message the fields that any has.
        renamed = {"from": "role", "value": "content"}
        message = {renamed.get(key, str(key)): value for key, value in given.items() if value is not None}
        if not isinstance(message.get("role"), str) or not {"content", "tool_calls"} & message.keys():
            raise InputError(f"a message needs a role and a content, and this has {given!r:.80}")
        messages.append(
            message | {"role": (aliases or {}).get(message["role"]) or standard_role(message["role"])}
        )
    return messages


def _text_of(content: Any, text_of_image: Callable[[], str]) -> str:
    if isinstance(content, str):
        return content
    for part in content:
        if not is_image_part(part) and (not isinstance(part, Mapping) or part.get("type") != "text"):
            refuse("a message", "content", part, "A message takes text and images. Leave the other parts out")
    return "".join(text_of_image() if is_image_part(part) else part["text"] for part in content)


def _bare_parts(content: Any) -> Any:
    """A template needs no pixels, and a table gives every part the fields that any has."""
    if isinstance(content, str):
        return content
    return [
        {"type": "image"}
        if is_image_part(part)
        else {key: own for key, own in part.items() if own is not None}
        for part in content
    ]


@functools.lru_cache(maxsize=4)
def _template(source: str) -> _native.Template:
    return _native.Template(source, "the chat template")


def render_conversation(
    source: str, conversation: Any, variables: Mapping[str, Any], text_of_image: Callable[[], str]
) -> str:
    messages = standard_messages(conversation)
    reads_parts = any(spelling in source for spelling in ("'text'", '"text"', ".text"))
    for message in messages:
        if isinstance(message.get("content"), Iterable) and not isinstance(message["content"], Mapping):
            text = _text_of(message["content"], text_of_image)
            keeps_parts = reads_parts and (
                "image" in source or not any(map(is_image_part, message["content"]))
            )
            message["content"] = _bare_parts(message["content"]) if keeps_parts else text
    known = {"documents": None, "add_generation_prompt": False, **variables, "messages": messages}
    text = _template(source).render(to_json(known, "the conversation"))
    if not variables.get("continue_final_message"):
        return text
    last = _text_of(messages[-1].get("content", ""), text_of_image)
    if variables.get("add_generation_prompt") or not last.strip() or last.strip() not in text:
        raise InputError(
            "continue_final_message needs a last message that the template shows, and no generation prompt"
        )
    start = text.rindex(last.strip())
    return text[: start + len(last.lstrip() if text.startswith(last.lstrip(), start) else last.strip())]
