"""What generating and saving need of a model: the core's, and what is known of it."""

import json
import tempfile
from pathlib import Path
from typing import Any

from . import _native, cuda
from .facts import ModelConfig
from .generation_config import GenerationConfig
from .hub import HubAccess
from .keys import Keys
from .listener import Listener
from .tokenizer import Tokenizer


class ModelState:
    def __init__(self, keys: Keys, hub: HubAccess, max_seq_length: int | None = None) -> None:
        with hub, Listener() as listener:
            self.core = _native.Model(keys.json(), listener)
            self._take_facts(self.core.load(listener))
        self.hub = hub
        self.max_seq_length = max_seq_length
        self.uses_adapter = True
        self.is_merged = False  # so that `save_pretrained` writes the whole model
        folder = Path(self.facts["folder"])
        self.config = ModelConfig.read(folder)
        self.config.name_or_path = self.config._name_or_path = self.name_or_path
        self.generation_config = GenerationConfig.of_model(folder, self.facts["stop_tokens"])
        text = self.facts["tokenizer_folder"]
        self.tokenizer = None if text is None else Tokenizer(text)
        self._text_folder: tempfile.TemporaryDirectory[str] | None = None
        self._text_digest: int | None = None  # of the tokenizer that the core has been given

    def _take_facts(self, facts: str) -> None:
        self.facts: dict[str, Any] = json.loads(facts)
        cuda.held_bytes[self] = self.facts["loaded_bytes"] if self.facts["is_gpu"] else 0

    def refresh_facts(self) -> None:
        self._take_facts(self.core.describe(Listener()))

    @property
    def name_or_path(self) -> str:
        return str(self.facts["name"])

    @property
    def has_adapter(self) -> bool:
        return self.facts["adapter"] is not None
