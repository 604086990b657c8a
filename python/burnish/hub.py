"""The arguments that say how to reach the Hugging Face hub, and uploads."""

import dataclasses
import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _native
from .errors import InputError, ResourceError
from .listener import Listener

_OF_AN_ADAPTER = (
    "adapter_config.json adapter_model.safetensors burnish.json tokenizer.json tokenizer_config.json "
    "special_tokens_map.json chat_template.jinja"
)


@dataclasses.dataclass
class HubAccess:
    """While it is entered, the environment holds what the core reads from there."""

    revision: str = "main"
    variables: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "HubAccess":
        access = cls(options.pop("revision", None) or "main")
        for name in ("use_auth_token", "token"):
            if isinstance(token := options.pop(name, None), str):
                access.variables["HF_TOKEN"] = token
        if folder := options.pop("cache_dir", None):
            access.variables["HF_HUB_CACHE"] = os.fspath(folder)
        if options.pop("local_files_only", False):
            access.variables["HF_HUB_OFFLINE"] = "1"
        return access

    def at(self, revision: str) -> "HubAccess":
        return HubAccess(revision, self.variables)

    def fetch(self, name: str | os.PathLike[str], files: str) -> Path:
        """The folder of that name, or else the cache's, with those of the files that the hub has."""
        if (folder := Path(name).expanduser()).is_dir():
            return folder
        with self, Listener() as listener:
            return _native.fetch(os.fspath(name), self.revision, files.split(), listener)

    def __enter__(self) -> None:
        self._before = {name: os.environ.get(name) for name in self.variables}
        os.environ.update(self.variables)

    def __exit__(self, *error: object) -> None:
        for name, value in self._before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def find_adapter(name: str | os.PathLike[str], hub: HubAccess) -> Path:
    """Takes a folder, a run's folder, or a name on the hub."""
    folder = hub.fetch(name, _OF_AN_ADAPTER)
    for place in (folder, folder / "adapter"):
        if (place / "adapter_config.json").exists():
            return place
    raise InputError(f"{name} has no adapter_config.json. Name what save_pretrained wrote")


def upload(repo_id: str, save: Callable[[str], object], token: str | None, private: bool | None) -> None:
    """Sends what `save` writes into a folder."""
    try:
        api = importlib.import_module("huggingface_hub").HfApi(token=token)
    except ImportError as error:
        raise ResourceError("uploading needs the hub's client. Run: pip install huggingface_hub") from error
    repository = api.create_repo(repo_id, private=private, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=".", prefix=".upload-") as folder:  # /tmp may be in memory
        save(folder)
        api.upload_folder(repo_id=repository.repo_id, folder_path=folder)
