"""What scripts read of a model: its config, and the sizes of its weights."""

import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .devices import Device


class ModelConfig(SimpleNamespace):
    """`model.config`: the fields of config.json. Setting one changes nothing."""

    @classmethod
    def read(cls, folder: Path) -> "ModelConfig":
        config: ModelConfig = json.loads(
            (folder / "config.json").read_bytes(), object_hook=lambda fields: cls(**fields)
        )
        return config

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(self, default=vars)))


@dataclasses.dataclass(frozen=True)
class Parameter:
    """All of the base's weights, or all of the adapter's. It tells of them, and has no values."""

    count: int
    requires_grad: bool
    device: Device
    dtype: str

    def numel(self) -> int:
        return self.count
