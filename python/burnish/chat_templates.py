"""Unsloth's helpers for conversations."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native
from .arguments import Others, choose, refuse, require_ours
from .conversations import is_conversation, standard_messages, standard_role
from .errors import InputError
from .example_templates import apply_chat_template as apply_chat_template
from .listener import Listener
from .missing import explain_missing
from .responses import train_on_responses_only as train_on_responses_only
from .rows import map_rows
from .sharegpt import to_sharegpt as to_sharegpt
from .tokenizer import Tokenizer

TEMPLATES = Others(
    idle="map_eos_token patch_saving use_zoo_tokenizer_patch",
    lacking={
        "system_message": "The templates have no default system message. Begin each conversation with one"
    },
)


def get_chat_template(
    tokenizer: Tokenizer,
    chat_template: str | tuple[str, str] = "chatml",
    mapping: Mapping[str, str] | None = None,
    **others: Any,
) -> Tokenizer:
    """Gives the tokenizer a family's template, or (Jinja text, EOS). One of that family already is kept."""
    owner = "get_chat_template"
    require_ours(owner, "tokenizer", tokenizer, Tokenizer)
    TEMPLATES.check(owner, others)
    for name, spelling in (mapping or {}).items():  # ShareGPT's spellings are always understood
        if name not in (standard_role(spelling), {"from": "role", "value": "content"}.get(spelling)):
            refuse(
                owner,
                f"mapping[{name!r}]",
                spelling,
                "Only ShareGPT's names are understood. Respell the rows with standardize_data_formats",
            )
    if not isinstance(chat_template, str):
        source, eos = chat_template
        tokenizer.chat_template = source
        tokenizer.eos_token = tokenizer.eos_token if eos == "eos_token" else eos
        return tokenizer
    own = tokenizer.chat_template or ""
    is_qwen3 = re.fullmatch("qwen.?3.?thinking", chat_template.lower()) and "<think>" in own
    name = "qwen3" if is_qwen3 else chat_template
    if not _native.is_template_name(name):
        choose(owner, "chat_template", name, dict.fromkeys(_native.template_names()))
    with_tools = "qwen|llama.?3.?[1-3]|mistral|gemma.?4|lfm|granite|smollm|olmo"  # as their makers' are
    shows_tools = re.match(with_tools, name.lower()) is not None
    with Listener() as listener:
        tokenizer.chat_template = _native.named_template(
            name, own, shows_tools, tokenizer.as_it_is_now()[0], listener
        )
    return tokenizer


def standardize_data_formats(
    dataset: Any,
    tokenizer: Tokenizer | None = None,
    aliases_for_system: Sequence[str] = (),
    aliases_for_user: Sequence[str] = (),
    aliases_for_assistant: Sequence[str] = (),
    batch_size: int | None = None,
    num_proc: int | None = None,
) -> Any:
    """Respells each column of conversations with `role` and `content`. A `Dataset` or a frame stays one."""
    aliases = {"system": aliases_for_system, "user": aliases_for_user, "assistant": aliases_for_assistant}
    roles = {alias: role for role, names in aliases.items() for alias in names}

    def standard(row: Mapping[str, Any], index: int) -> dict[str, Any]:
        try:
            return {
                name: standard_messages(cell, roles) if is_conversation(cell) else cell
                for name, cell in row.items()
            }
        except InputError as error:
            raise InputError(f"dataset[{index}]: {error}") from None

    return map_rows(dataset, standard)


standardize_sharegpt = standardize_data_formats

if not TYPE_CHECKING:  # which would take every name for real

    def __getattr__(name: str) -> NoReturn:
        explain_missing(__name__, name, globals())
