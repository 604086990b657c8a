"""The arguments that say how to reach the Hugging Face hub, and uploads."""

import dataclasses
import importlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _native, ranks
from .errors import InputError, ResourceError
from .listener import Listener
from .overwriting import CARD, spare_edited_card

HUB_ARGUMENTS = "revision token use_auth_token cache_dir local_files_only"
_OF_AN_ADAPTER = (
    "adapter_config.json adapter_model.safetensors burnish.json tokenizer.json tokenizer_config.json "
    "special_tokens_map.json chat_template.jinja additional_chat_templates/tool_use.jinja"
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
                access.variables |= {"HF_TOKEN": token, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}
            elif token is False:
                access.variables["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        options.pop("force_download", None)  # every load asks the hub for news, and checks what it downloads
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

    def has_weights(self, name: str | os.PathLike[str]) -> bool:
        with self, Listener() as listener:
            return _native.has_weights(os.fspath(name), self.revision, listener)

    def __enter__(self) -> None:
        self._before = {name: os.environ.get(name) for name in self.variables}
        os.environ.update(self.variables)

    def __exit__(self, *error: object) -> None:
        for name, value in self._before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def find_adapter(name: str | os.PathLike[str], hub: HubAccess) -> Path:
    """Takes a folder, a run's folder, or a name on the hub."""
    folder = hub.fetch(name, _OF_AN_ADAPTER)
    # A run's own adapter/ is never older than a copy that save_model put beside it.
    for place in (
        (folder / "adapter", folder) if (folder / "metrics.jsonl").exists() else (folder, folder / "adapter")
    ):
        if (place / "adapter_config.json").exists():
            return place
    raise InputError(f"{name} has no adapter_config.json. Name what save_pretrained wrote")


@dataclasses.dataclass
class Upload:
    token: str | bool | None = dataclasses.field(default=None, repr=False)
    private: bool | None = None
    revision: str | None = None
    commit_message: str | None = None
    commit_description: str | None = None
    create_pr: bool | None = None

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Upload":
        return cls(**{name: options.pop(name) for name in list(options) if name in cls.__dataclass_fields__})

    def send(self, repo_id: str, save: Callable[[str], object]) -> None:
        """Sends what `save` writes into a folder. A README.md of the user's own stays in the repository."""
        ranks.once("push_to_hub", repo_id, lambda: self._send(repo_id, save))

    def _send(self, repo_id: str, save: Callable[[str], object]) -> None:
        try:
            api = importlib.import_module("huggingface_hub").HfApi(
                token=None if self.token == "" else self.token
            )
        except ImportError as error:
            raise ResourceError(
                "uploading needs the hub's client. Run: pip install huggingface_hub"
            ) from error
        with tempfile.TemporaryDirectory(dir=".", prefix=".upload-") as folder:  # /tmp may be in memory
            save(folder)
            name = api.create_repo(repo_id, private=self.private, exist_ok=True).repo_id
            if self.private and not api.repo_info(name).private:
                raise InputError(
                    f"{name} is public, so nothing was sent. Make it private, or choose another name"
                )
            if self.revision is not None and not self.revision.startswith("refs/pr/"):
                api.create_branch(name, branch=self.revision, exist_ok=True)
            if Path(folder, CARD).exists() and api.file_exists(name, CARD, revision=self.revision):
                theirs = api.hf_hub_download(name, CARD, revision=self.revision)
                spare_edited_card(Path(folder), Path(theirs).parent)
            details = {
                key: getattr(self, key)
                for key in ("revision", "commit_message", "commit_description", "create_pr")
            }
            api.upload_folder(
                repo_id=name, folder_path=folder, **{key: value for key, value in details.items() if value}
            )
