"""Unsloth's helpers for conversations."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .arguments import Others, choose, require_ours
from .conversations import ROLES, is_conversation, standard_messages
from .errors import InputError, warn
from .responses import train_on_responses_only as train_on_responses_only
from .rows import read_rows
from .tokenizer import Tokenizer

# For each family: what starts a conversation, the header of a turn, its end, and what follows that.
_FORMATS = {
    "gemma": ("bos", "<start_of_turn>ROLE\n", "<end_of_turn>", "\n"),
    "chatml": ("", "<|im_start|>ROLE\n", "<|im_end|>", "\n"),
    "llama3": ("bos", "<|start_header_id|>ROLE<|end_header_id|>\n\n", "<|eot_id|>", ""),
    "phi3": ("", "<|ROLE|>\n", "<|end|>", "\n"),
    "phi4": ("", "<|im_start|>ROLE<|im_sep|>", "<|im_end|>", ""),
}
_FAMILIES = {
    **dict.fromkeys(["gemma", "gemma2", "gemma3"], "gemma"),
    **dict.fromkeys(["chatml", "qwen25", "qwen3", "qwen3instruct"], "chatml"),
    **dict.fromkeys(["llama3", "llama31", "llama32", "llama33"], "llama3"),
    **dict.fromkeys(["phi3", "phi35"], "phi3"),
    "phi4": "phi4",
    "mistral": "mistral",
}
TEMPLATES = Others(idle="map_eos_token patch_saving use_zoo_tokenizer_patch", lacking="system_message")

# Gemma and Mistral have no system turn, so that message opens the first of the user's.
_FOLD_SYSTEM = """{%- set system = messages[0].content ~ '\\n\\n' if messages[0].role == 'system' else '' %}
{%- set messages = messages[1:] if system else messages %}
"""
_MISTRAL = """{{- bos_token }}
{%- for message in messages %}
    {%- set content = (system if loop.first else '') ~ message.content %}
    {{- ' ' ~ content ~ eos_token if message.role == 'assistant' else '[INST] ' ~ content ~ '[/INST]' }}
{%- endfor %}
"""


def _write_template(family: str, tokenizer: Tokenizer) -> str:
    if family == "mistral":
        return _FOLD_SYSTEM + _MISTRAL
    start, header, end, gap = _FORMATS[family]
    if tokenizer.core.find(end) is None:
        warn(f"the vocabulary has no {end}, so turns end with the EOS, and their headers are plain text")
        end = tokenizer.eos_token or end
    is_gemma = family == "gemma"
    assistant = "model" if is_gemma else "assistant"
    before, after = map(json.dumps, header.split("ROLE"))
    role = f"('{assistant}' if message.role == 'assistant' else message.role)"
    prompt = json.dumps(header.replace("ROLE", assistant))
    content = "(system if loop.first else '') ~ message.content | trim" if is_gemma else "message.content"
    return (
        (_FOLD_SYSTEM if is_gemma else "")
        + ("{{- bos_token }}\n" if start else "")
        + "{%- for message in messages %}\n"
        + f"    {{{{- {before} ~ {role} ~ {after} }}}}\n"
        + f"    {{{{- {content} ~ {json.dumps(end + gap)} }}}}\n"
        + "{%- endfor %}\n"
        + f"{{%- if add_generation_prompt %}}{{{{ {prompt} }}}}{{% endif %}}"
    )


def _is_of_family(source: str, family: str) -> bool:
    if family == "mistral":
        return "[INST]" in source
    _, header, end, _ = _FORMATS[family]
    return end in source and ("<|im_sep|>" in source) == ("<|im_sep|>" in header)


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
        usual = [
            name,
            *(old for old, new in (ROLES | {"from": "role", "value": "content"}).items() if new == name),
        ]
        choose(owner, f"mapping[{name!r}]", spelling, dict.fromkeys(usual))
    if not isinstance(chat_template, str):
        source, eos = chat_template
        tokenizer.chat_template = source
        tokenizer.eos_token = tokenizer.eos_token if eos == "eos_token" else eos
        return tokenizer
    name = re.sub(r"[-_.]", "", chat_template.lower())
    if name == "qwen3thinking" and "<think>" in (tokenizer.chat_template or ""):
        name = "qwen3"
    family = choose(owner, "chat_template", name, _FAMILIES)
    if not _is_of_family(tokenizer.chat_template or "", family):
        tokenizer.chat_template = _write_template(family, tokenizer)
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
    roles = ROLES | {alias: role for role, names in aliases.items() for alias in names}

    def standard(row: Mapping[str, Any], index: int) -> dict[str, Any]:
        try:
            return {
                name: standard_messages(cell, roles) if is_conversation(cell) else cell
                for name, cell in row.items()
            }
        except InputError as error:
            raise InputError(f"dataset[{index}]: {error}") from None

    if hasattr(dataset, "column_names"):
        return dataset.map(standard, with_indices=True, remove_columns=dataset.column_names)
    rows = [standard(row, index) for index, row in enumerate(read_rows(dataset, "dataset"))]
    return type(dataset)(rows, index=dataset.index) if hasattr(dataset, "iloc") else rows


standardize_sharegpt = standardize_data_formats
