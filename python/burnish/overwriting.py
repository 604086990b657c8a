"""What a save may replace: an earlier save of Burnish's from the same base, and nothing else of value."""

import hashlib
import itertools
import json
from pathlib import Path

from . import _native
from .errors import InputError

_LIBRARY = b"\nlibrary_name:"  # which the card of a GGUF lacks
CARD = "README.md"
_SIGNATURE = "# Written by Burnish, which replaces it unless it is edited: "


def _field(file: Path, name: str) -> object:
    try:
        return json.loads(file.read_bytes()).get(name)
    except (OSError, ValueError, AttributeError):
        return None


def _is_base(recorded: object, base: str) -> bool:
    return isinstance(recorded, str) and (
        recorded == base or Path(recorded).resolve() == Path(base).resolve()
    )


def _refuse(folder: Path, what: str) -> None:
    raise InputError(
        f"{folder} holds {what}, which is never written over. Choose another folder, or delete it"
    )


def spare_other_models(folder: Path, base: str) -> None:
    has_weights = any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    if has_weights and not _is_base(_field(folder / "burnish.json", "base_model"), base):
        _refuse(folder, "another model")


def spare_other_adapters(folder: Path, base: str) -> None:
    recorded = _field(folder / "adapter_config.json", "base_model_name_or_path")
    is_ours = (folder / "burnish.json").exists() and _is_base(recorded, base)
    if any(folder.glob("adapter_model.*")) and not is_ours:
        _refuse(folder, "an adapter of another model's, or of another program's")


def spare_edited_card(staging: Path, folder: Path) -> None:
    """Drops the new README.md, if that in `folder` is the user's own, or is of weights that a GGUF joins."""
    card, new = folder / CARD, staging / CARD
    if not card.exists():
        return
    is_ours = card.is_file() and _native.is_unedited_card(card.read_bytes())
    if not is_ours or (_LIBRARY in card.read_bytes() and _LIBRARY not in new.read_bytes()):
        new.unlink()


def _signed(text: str, base: str) -> str:
    return f"{_SIGNATURE}{hashlib.sha256((base + text).encode()).hexdigest()[:16]}\n{text}"


def _is_unedited(modelfile: Path, base: str) -> bool:
    text = modelfile.read_text(errors="replace")
    return text == _signed(text.partition("\n")[2], base)


def spare_other_ggufs(folder: Path, names: list[str], base: str) -> None:
    is_ours = any(_is_unedited(file, base) for file in folder.glob("*Modelfile"))
    for name in names:
        if (folder / name).exists() and not is_ours:
            _refuse(folder, f"a {name} that may be another model's")


def place_modelfile(staged: Path, folder: Path, base: str) -> str:
    """Signs it, and gives it a name that no Modelfile of the user's has in `folder`."""
    names = itertools.chain(["Modelfile"], (f"model-{number}.Modelfile" for number in itertools.count(2)))
    name = next(name for name in names if not (folder / name).exists() or _is_unedited(folder / name, base))
    text = staged.read_text()
    staged.unlink()
    staged.with_name(name).write_text(_signed(text, base))
    return name
