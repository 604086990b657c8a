"""Transformers' tokenizer calls, on Burnish's own tokenizer."""

import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _native, ranks
from .arguments import Others, choose, refuse, whole_number
from .conversations import is_conversation, render_conversation
from .errors import InputError
from .folders import staged
from .hub import HUB_ARGUMENTS, HubAccess, Upload
from .image_text import ImageText
from .images import images_in
from .keys import to_json
from .listener import Listener
from .tensors import BatchEncoding, Tensor, as_list, ids_and_encoding, token_ids
from .tool_schemas import tool_schema

_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_NO_LIMIT = 10**30
_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")

_SETTINGS = (
    "padding_side",
    "truncation_side",
    "model_max_length",
    "chat_template",
    "add_bos_token",
    "add_eos_token",
    *_ROLES,
)
LOADING = Others(
    used=" ".join([*_SETTINGS, HUB_ARGUMENTS]),
    idle="use_fast legacy trust_remote_code use_default_system_prompt clean_up_tokenization_spaces",
    lacking={
        "subfolder": "Only the top of a repository is read. Download the subfolder, and give its path",
        "add_prefix_space split_special_tokens": (
            "Text is split as tokenizer.json says. Leave it out, and change the text"
        ),
        "gguf_file": "GGUF is written, and never read. Name a model that has a tokenizer.json",
    },
)
CALLING = Others(
    idle="verbose return_token_type_ids",
    lacking={
        "text_pair text_target is_split_into_words": "It takes one text for each row. Join the parts first",
        "stride return_overflowing_tokens": "A long text is not cut into windows. Slice its input_ids",
        "return_offsets_mapping": "Tokens have no offsets. convert_ids_to_tokens shows each one's text",
        "return_special_tokens_mask": "There is no such mask. Look the ids up in all_special_ids",
        "return_assistant_tokens_mask": (
            "The trainer finds the assistant's tokens. Give it assistant_only_loss=True, and read "
            "trainer.train_dataset"
        ),
        "videos audio": "It takes text and images. Give a video's frames as images",
    },
)
# Transformers too does no cleaning up after a BPE tokenizer.
DECODING = Others(idle="spaces_between_special_tokens clean_up_tokenization_spaces")


def _id_of_role(role: str) -> Any:
    def read(self: "Tokenizer") -> int | None:
        token = getattr(self, role)
        return None if token is None else self.core.find(token)

    def write(self: "Tokenizer", id: int | None) -> None:
        setattr(self, role, None if id is None else self.convert_ids_to_tokens(id))

    return property(read, write)


class Tokenizer:
    is_fast = True
    _ollama_modelfile: str  # Unsloth's name, for what save_pretrained_gguf last wrote
    bos_token: str | None
    eos_token: str | None
    unk_token: str | None
    pad_token: str | None
    bos_token_id, eos_token_id, unk_token_id, pad_token_id = map(_id_of_role, _ROLES)

    def __init__(self, name: str, revision: str = "main") -> None:
        with Listener() as listener:
            self.core = _native.Text(name, revision, listener)
        folder = self.core.folder
        # Kept, because the folder may be written over before the tokenizer is saved.
        self._files = _read_files(folder)
        config = json.loads(self._files.get("tokenizer_config.json", b"{}"))
        self._named: dict[str, str] = json.loads(self.core.special_tokens)
        vars(self).update({role: self._named.get(role) for role in _ROLES})
        has_template = config.get("chat_template") or any(folder.glob("chat_template.j*"))
        self.chat_template: str | None = self.core.chat_template if has_template else None
        # A model may have a second template, for conversations with tools. It goes with the first.
        self._tool_templates = {self.chat_template: self.core.tool_template}
        self.name_or_path = name
        self.model_folder = folder.absolute()  # whose configs say how the model takes images
        self.max_image_tokens: int | None = None
        self.padding_side: str = config.get("padding_side") or "right"
        self.truncation_side: str = config.get("truncation_side") or "right"
        self.model_max_length: int = int(config.get("model_max_length") or _NO_LIMIT)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ROLES and value is not None:
            value = str(value)
            if self.core.find(value) is None:
                refuse(
                    "the tokenizer",
                    name,
                    value,
                    "The vocabulary has no such token. Add it by add_special_tokens",
                )
        if name == "chat_template" and value is not None:
            if not isinstance(value, str):
                raise InputError(f"tokenizer.chat_template must be Jinja text, not {value!r:.80}")
            _native.Template(value, "tokenizer.chat_template")
        if name in ("add_bos_token", "add_eos_token") and bool(value) != bool(
            self._frame[name == "add_eos_token"]
        ):
            refuse(
                "the tokenizer",
                name,
                value,
                "tokenizer.json says which tokens frame a text. Write the token into the text, or give "
                "add_special_tokens=False",
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return self.core.size

    def __repr__(self) -> str:
        return f"Tokenizer({self.name_or_path!r}, {len(self):,} tokens, {self.special_tokens_map})"

    # `datasets` pickles the functions that it maps, with what they refer to.
    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("core", "_frame")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, core=_open_files(state["_files"]))

    def as_it_is_now(self) -> tuple[_native.Text, _native.ChatTemplate]:
        """For the core: with any BOS, EOS or template that has been set since it was loaded."""
        is_same = all(getattr(self, role) == self._named.get(role) for role in ("bos_token", "eos_token"))
        core = self.core if is_same else _open_files(self.files())
        return core, _native.ChatTemplate(
            core, self.chat_template, self._tool_templates.get(self.chat_template)
        )

    def image_text(self) -> ImageText:
        if self.max_image_tokens is not None:
            whole_number("the processor", "max_image_tokens", self.max_image_tokens)
        return ImageText.of(self.model_folder, self.core, self.max_image_tokens)

    def adopt_template(self, template: _native.ChatTemplate) -> None:
        self.chat_template = template.source
        self._tool_templates[template.source] = template.tool_source

    @property
    def tokenizer(self) -> "Tokenizer":
        """Scripts for multimodal models reach the tokenizer through their processor."""
        return self

    @property
    def vocab_size(self) -> int:
        return len(self)

    @property
    def special_tokens_map(self) -> dict[str, str]:
        named = self._named | {role: getattr(self, role) for role in _ROLES}
        return {role: token for role, token in named.items() if token is not None}

    @property
    def all_special_ids(self) -> list[int]:
        return [id for id in range(len(self)) if self.core.is_special(id)]

    @property
    def all_special_tokens(self) -> list[str]:
        return [self.core.token(id) for id in self.all_special_ids]

    def get_vocab(self) -> dict[str, int]:
        return {self.core.token(id): id for id in range(len(self)) if self.core.token(id)}

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """Returns how many were new. The model then needs `resize_token_embeddings`."""
        tokens = dict.fromkeys(map(str, new_tokens if isinstance(new_tokens, list | tuple) else [new_tokens]))
        new = [token for token in tokens if token and self.core.find(token) is None]
        if not new:
            return 0
        with _written(self._files) as before, tempfile.TemporaryDirectory() as after:
            _native.Text(before, "main", Listener()).write_with_tokens(new, special_tokens, Path(after))
            self._files = _read_files(Path(after))
        self.core = _open_files(self._files)
        return len(new)

    def add_special_tokens(self, special_tokens_dict: Mapping[str, Any], **_replacing: bool) -> int:
        count = 0
        for role, tokens in special_tokens_dict.items():
            count += self.add_tokens(tokens, special_tokens=True)
            if role in _ROLES:
                setattr(self, role, tokens)
        return count

    def convert_tokens_to_ids(self, tokens: str | Sequence[str]) -> Any:
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        id = self.core.find(tokens)
        return self.unk_token_id if id is None else id

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        if isinstance(as_list(ids), int):
            return self.convert_ids_to_tokens([as_list(ids)])[0]
        kept = [id for id in token_ids(ids, "ids") if not (skip_special_tokens and self.core.is_special(id))]
        return [self.core.token(id) for id in kept]

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[str]:
        return [self.core.token(id) for id in self.ids_of(text, add_special_tokens)]

    def ids_of(self, text: object, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise InputError(f"expected text, found {text!r:.80}")
        return self.core.encode(text.encode(errors="surrogatepass"), add_special_tokens)

    def ids_with_one_bos(self, text: object) -> list[int]:
        """For text that a chat template may have started with the BOS already."""
        ids = self.ids_of(text)
        return ids[1:] if self._frame[0] and ids[:2] == [self.bos_token_id] * 2 else ids

    @functools.cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The ids that go before and after any text."""
        framed, bare = self.ids_of("a"), self.ids_of("a", False)
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]

    def _cut(self, text: object, add_special_tokens: bool, length: int | None) -> list[int]:
        ids = self.ids_of(text, add_special_tokens)
        if length is None or len(ids) <= length:
            return ids
        before, after = self._frame if add_special_tokens else ([], [])
        body, room = ids[len(before) : len(ids) - len(after)], max(0, length - len(before) - len(after))
        return before + (body[len(body) - room :] if self.truncation_side == "left" else body[:room]) + after

    def _pad(self, rows: list[list[int]], length: int, side: str) -> BatchEncoding:
        pad = self.eos_token_id if self.pad_token_id is None else self.pad_token_id
        is_left = choose("the tokenizer", "padding_side", side, {"left": True, "right": False})

        def filled(row: list[int], filler: int) -> list[int]:
            fill = [filler] * (length - len(row))
            return fill + row if is_left else row + fill

        return BatchEncoding(
            input_ids=[filled(row, pad or 0) for row in rows],
            attention_mask=[filled([1] * len(row), 0) for row in rows],
        )

    def __call__(
        self,
        text: str | Sequence[str],
        *,
        images: Any = None,
        add_special_tokens: bool = True,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        padding_side: str | None = None,
        pad_to_multiple_of: int | None = None,
        return_tensors: str | None = None,
        return_attention_mask: bool | None = None,
        return_length: bool = False,
        **others: Any,
    ) -> BatchEncoding:
        owner = "the tokenizer"
        CALLING.check(owner, others)
        limit = self.model_max_length if max_length is None else whole_number(owner, "max_length", max_length)
        cuts = truncation != "do_not_truncate" and (
            truncation or (truncation is None and max_length and not padding)
        )
        is_batch = not isinstance(text, str) and hasattr(text, "__len__")
        texts: list[Any] = list(text) if is_batch else [text]
        pixels = {}
        if images is not None and images != []:
            image_text = self.image_text()
            texts, pixels["pixel_values"] = image_text.expand(texts, images)
        rows = [self._cut(one, add_special_tokens, limit if cuts else None) for one in texts]
        if pixels:
            image_text.check_uncut(texts, rows, self.core)

        longest = max(map(len, rows), default=0)
        lengths = {False: 0, "do_not_pad": 0, True: longest, "longest": longest, "max_length": limit}
        length = choose(owner, "padding", padding, lengths)
        if length > 2**24:
            raise InputError('padding="max_length" needs a max_length. Give one')
        length += -length % (pad_to_multiple_of or 1)
        encoding = self._pad(rows, length, padding_side or self.padding_side)
        if return_length:
            encoding["length"] = list(map(len, encoding.input_ids))
        if return_attention_mask is False:
            del encoding["attention_mask"]
        if choose(owner, "return_tensors", return_tensors, {None: False, "pt": True, "np": True}):
            if len(set(map(len, encoding.input_ids))) > 1:
                raise InputError("the texts have different lengths, so they make no array. Give padding=True")
            return BatchEncoding({name: Tensor.of(values) for name, values in encoding.items()} | pixels)
        return BatchEncoding(
            {name: values if is_batch else values[0] for name, values in encoding.items()} | pixels
        )

    def encode(self, text: str, add_special_tokens: bool = True, **options: Any) -> Any:
        return Tokenizer.__call__(self, text, add_special_tokens=add_special_tokens, **options).input_ids

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, **others: Any) -> Any:
        DECODING.check("decode", others)
        ids = as_list(token_ids)
        if (
            isinstance(ids, Sequence)
            and not isinstance(ids, str)
            and ids
            and isinstance(as_list(ids[0]), list)
        ):
            return self.batch_decode(ids, skip_special_tokens)
        return self._decode([ids] if isinstance(ids, int) else ids, skip_special_tokens)

    def _decode(self, ids: Any, skip_special_tokens: bool) -> str:
        return self.core.decode(token_ids(ids, "decode"), bool(skip_special_tokens))

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, **others: Any) -> list[str]:
        return [self.decode(ids, skip_special_tokens, **others) for ids in as_list(sequences)]

    def apply_chat_template(
        self,
        conversation: Any,
        tools: Any = None,
        *,
        chat_template: str | None = None,
        tokenize: bool = True,
        return_dict: bool | None = None,
        padding: bool | str = False,
        padding_side: str | None = None,
        truncation: bool = False,
        max_length: int | None = None,
        return_tensors: str | None = None,
        return_assistant_tokens_mask: bool = False,
        tokenizer_kwargs: Mapping[str, Any] | None = None,
        **variables: Any,
    ) -> Any:
        """Takes one conversation or a batch. Any other argument is a variable of the template."""
        CALLING.check("apply_chat_template", {"return_assistant_tokens_mask": return_assistant_tokens_mask})
        source = chat_template or self.chat_template
        if source is None:
            raise InputError(
                f"{self.name_or_path} has no chat template. "
                "Call get_chat_template, or set tokenizer.chat_template"
            )
        if tools:
            source = self._tool_templates.get(source) or source
            tools = [tool_schema(tool) if callable(tool) else tool for tool in tools]
        variables = self.special_tokens_map | variables | {"tools": tools}
        is_batch = (
            hasattr(conversation, "__len__")
            and len(conversation) > 0
            and is_conversation(next(iter(conversation)))
        )
        conversations = conversation if is_batch else [conversation]
        texts = [
            render_conversation(source, one, variables, lambda: self.image_text().core.part)
            for one in conversations
        ]
        text = texts if is_batch else texts[0]
        if not tokenize:
            return text
        encoding = Tokenizer.__call__(
            self,
            text,
            images=[image for one in conversations for image in images_in(one)],
            add_special_tokens=False,
            padding=padding,
            truncation=truncation,
            max_length=max_length,
            return_tensors=return_tensors,
            **{"padding_side": padding_side, **(tokenizer_kwargs or {})},
        )
        if return_dict is None:
            return ids_and_encoding(encoding)
        return encoding if return_dict else encoding.input_ids

    def parse_response(self, response: Any, tools: Any = None) -> dict[str, Any]:
        """An answer's ids, or its text with special tokens, as a message with any `tool_calls`."""
        text = response if isinstance(response, str) else self._decode(response, False)
        return dict(json.loads(self.as_it_is_now()[1].parse_answer(text, to_json(tools, "tools"))))

    def files(self) -> dict[str, bytes]:
        """What `save_pretrained` writes, by name."""
        files = dict(self._files)
        config = json.loads(files.get("tokenizer_config.json", b"{}"))
        config.pop("chat_template", None)
        config["tokenizer_class"] = "PreTrainedTokenizerFast"  # which takes tokenizer.json as it is
        roles = {role: getattr(self, role) for role in _ROLES}
        config.update(roles, padding_side=self.padding_side, truncation_side=self.truncation_side)
        if self.model_max_length < _NO_LIMIT:
            config["model_max_length"] = self.model_max_length
        if "special_tokens_map.json" in files:
            named = json.loads(files["special_tokens_map.json"]) | roles
            files["special_tokens_map.json"] = _dump({role: token for role, token in named.items() if token})
        files["tokenizer_config.json"] = _dump(config)
        if self.chat_template is not None:
            files["chat_template.jinja"] = self.chat_template.encode()
        if tool_template := self._tool_templates.get(self.chat_template):
            files["additional_chat_templates/tool_use.jinja"] = tool_template.encode()
        return files

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> tuple[str, ...]:
        ranks.once("the tokenizer's save_pretrained", save_directory, lambda: self.write_to(save_directory))
        return tuple(str(Path(save_directory, name)) for name in self.files())

    def write_to(self, directory: str | os.PathLike[str]) -> None:
        with staged(directory) as folder:
            for name, content in self.files().items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)
            self.image_text().core.save(folder, self.max_image_tokens)

    def push_to_hub(
        self, repo_id: str, token: str | None = None, private: bool | None = None, **options: Any
    ) -> None:
        Upload(token, private, **options).send(repo_id, self.save_pretrained)


def _read_files(folder: Path) -> dict[str, bytes]:
    return {file: (folder / file).read_bytes() for file in _FILES if (folder / file).exists()}


@contextlib.contextmanager
def _written(files: Mapping[str, bytes]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name in files.keys() & _FILES:
            Path(folder, name).write_bytes(files[name])
        yield folder


def _open_files(files: Mapping[str, bytes]) -> _native.Text:
    with _written(files) as folder:
        return _native.Text(folder, "main", Listener())


def _dump(config: object) -> bytes:
    return (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode()


class AutoTokenizer:
    @staticmethod
    def from_pretrained(pretrained_model_name_or_path: str | os.PathLike[str], **options: Any) -> Tokenizer:
        hub = HubAccess.take_from(options)
        changes = {name: options.pop(name) for name in _SETTINGS if name in options}
        LOADING.check("AutoTokenizer.from_pretrained", options)
        with hub:
            tokenizer = Tokenizer(os.fspath(pretrained_model_name_or_path), hub.revision)
        for name, value in changes.items():
            setattr(tokenizer, name, value)
        return tokenizer
