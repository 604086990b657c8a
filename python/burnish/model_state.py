"""What generating and saving need of a model: the core's, and what is known of it."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from . import _native, cuda, ranks
from .errors import InputError, ResourceError, warn
from .facts import ModelConfig
from .generation_config import GenerationConfig
from .hub import HubAccess
from .keys import Keys
from .listener import Listener
from .tokenizer import Tokenizer

_OWN_TO_RANK = ("device", "threads", "memory_limit")


class ModelState:
    def __init__(self, keys: Keys, hub: HubAccess, max_seq_length: int | None = None) -> None:
        self.hub = hub
        self.max_seq_length = max_seq_length
        self.uses_adapter = True
        self.wants_full_tuning = False
        self._keys = keys
        self._open()
        folder = Path(self.facts["folder"]).absolute()
        self.config = ModelConfig.read(folder)
        self.config.name_or_path = self.config._name_or_path = self.name_or_path
        self.generation_config = GenerationConfig.of_model(folder, self.facts["stop_tokens"])
        self.refresh_facts()
        text = self.facts["tokenizer_folder"]
        self.tokenizer = None if text is None else Tokenizer(text)
        if self.tokenizer is not None:
            self.tokenizer.model_folder, self.tokenizer.max_image_tokens = (
                folder,
                self.facts["max_image_tokens"],
            )
        self._text_folder: tempfile.TemporaryDirectory[str] | None = None

    def _open(self) -> None:
        ranks.join()
        source = {key: value for key, value in self._keys.values().items() if key not in _OWN_TO_RANK}
        self._is_shared = ranks.are_alike("from_pretrained", source)
        # What has made it since. Ranks whose lists are equal hold the same model.
        self.history: list[object] = [source]

        def load() -> None:
            with self.hub, Listener() as listener:
                self.core = _native.Model(self._keys.json(), self._is_shared, listener)
                self._take_facts(self.core.load(listener))

        with self.with_its_ranks():
            ranks.on_each("from_pretrained", load)
        self.is_merged = False  # so that `save_pretrained` writes the whole model
        self._text_digest: int | None = None  # of the tokenizer that the core has been given

    def with_its_ranks(self) -> contextlib.AbstractContextManager[None]:
        """A model that the ranks did not load alike is each one's own."""
        return ranks.alone(not self._is_shared)

    def require_its_ranks(self, call: str) -> None:
        """For what the core does on all of them together."""
        if self._is_shared and ranks.company() == 1:
            raise InputError(
                f"{call} takes every rank, and this code runs on one by itself. Call it from the script's "
                "main thread, and outside any reward function or tool"
            )
        if (
            self._is_shared
            and len(set(ranks.on_each(call, lambda: repr((self.history, self.uses_adapter))))) > 1
        ):
            raise InputError(
                f"{call}: the ranks have given the model different adapters. Do the same on each"
            )

    def reopen(self, folder: Path) -> None:
        """As the model in that folder, with no adapter. The tokenizer and the settings stay."""
        was_quantized = self.facts["quantizes"]
        source = {
            "model.name": folder,
            "model.revision": "main",
            "adapter": None,
            "model.quantization": "none",
        }
        for key, value in source.items():
            self._keys.set(key, value)
        del self.core  # so that the two are never in memory together
        try:
            self._open()
        except ResourceError:
            if not was_quantized:
                raise
            warn("the merged model fits only in 4 bits, whose rounding loses much of what was merged")
            self._keys.set("model.quantization", "nf4")
            self._open()

    def _take_facts(self, facts: str) -> None:
        self.facts: dict[str, Any] = json.loads(facts)
        if hasattr(self, "config"):
            getattr(self.config, "text_config", self.config).vocab_size = self.facts["vocabulary"]
        cuda.held_bytes[self] = self.facts["loaded_bytes"] if self.facts["is_gpu"] else 0

    def refresh_facts(self) -> None:
        self._take_facts(self.core.describe(Listener()))

    @property
    def name_or_path(self) -> str:
        return str(self.facts["name"])

    @property
    def has_adapter(self) -> bool:
        return self.facts["adapter"] is not None and not self.is_fully_tuned

    @property
    def is_fully_tuned(self) -> bool:
        return bool(self.facts["is_full"])

    @property
    def has_trained_values(self) -> bool:
        return self.facts["adapter"] is not None
