"""The arguments that say how to reach the Hugging Face hub, and uploads."""

import dataclasses
import importlib
import os
import tempfile
from collections.abc import Callable
from typing import Any

from .errors import ResourceError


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

    def __enter__(self) -> None:
        self._before = {name: os.environ.get(name) for name in self.variables}
        os.environ.update(self.variables)

    def __exit__(self, *error: object) -> None:
        for name, value in self._before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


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
