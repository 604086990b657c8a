"""What scripts read of a model: its config, and the sizes of its weights."""

import dataclasses
import json
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .arguments import Others, refuse, require_ours
from .devices import Device
from .errors import InputError
from .hub import HUB_ARGUMENTS, HubAccess

CONFIGURING = Others(
    used=HUB_ARGUMENTS, idle="trust_remote_code attn_implementation dtype torch_dtype use_cache"
)
# Fields that a model computes alike with, whatever they hold.
_IDLE_FIELDS = (
    *CONFIGURING.idle,
    "_attn_implementation",
    "name_or_path",
    "_name_or_path",
    "pad_token_id",
    "pretraining_tp",
)


class ModelConfig(SimpleNamespace):
    """`model.config`: the fields of config.json. Setting one changes nothing."""

    @classmethod
    def read(cls, folder: Path) -> "ModelConfig":
        config: ModelConfig = json.loads(
            (folder / "config.json").read_bytes(), object_hook=lambda fields: cls(**fields)
        )
        return config

    def __getitem__(self, name: str) -> Any:
        """In Transformers, fields such as `rope_scaling` are dicts."""
        return vars(self)[name]

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    def get_text_config(self) -> "ModelConfig":
        return self.get("text_config") or self

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def to_dict(self) -> dict[str, Any]:
        return dict(
            json.loads(json.dumps(self, default=lambda value: getattr(value, "__dict__", str(value))))
        )


class AutoConfig:
    @staticmethod
    def read(name: str | os.PathLike[str], hub: HubAccess) -> ModelConfig:
        folder = hub.fetch(name, "config.json")
        if not (folder / "config.json").exists():
            raise InputError(f"{name} has no config.json. For an adapter or a run, name its base model")
        try:
            config = ModelConfig.read(folder)
            config.name_or_path = config._name_or_path = os.fspath(name)
        except (ValueError, AttributeError):
            raise InputError(f"{folder / 'config.json'} is not a JSON object. Copy it again") from None
        return config

    @staticmethod
    def from_pretrained(pretrained_model_name_or_path: str | os.PathLike[str], **changes: Any) -> ModelConfig:
        """The fields of config.json, with those that are given in their place. It downloads no weights."""
        config = AutoConfig.read(pretrained_model_name_or_path, HubAccess.take_from(changes))
        fields = {name: changes.pop(name) for name in list(changes) if name in config}
        CONFIGURING.check("AutoConfig.from_pretrained", changes, vars(config))
        vars(config).update(fields)
        return config


def require_own_config(owner: str, given: ModelConfig, own: ModelConfig) -> None:
    require_ours(owner, "config", given, ModelConfig)
    stored = own.to_dict()
    for name, value in given.to_dict().items():
        if name not in _IDLE_FIELDS and value != stored.get(name):
            advice = "A model is built from its own config.json. Change that in a copy of the model's folder"
            refuse(owner, f"config.{name}", value, advice)


@dataclasses.dataclass(frozen=True)
class Parameter:
    """All of the base's weights, or all of the adapter's. It tells of them, and has no values."""

    count: int
    requires_grad: bool
    device: Device
    dtype: str

    def numel(self) -> int:
        return self.count
