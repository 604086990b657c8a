"""Images as the core takes them, which is as files. Those that have none wait in a temporary folder."""

import binascii
import dataclasses
import functools
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .errors import InputError

_FOLDER = "images"  # beside a file of rows, too
_KEYS = ("image", "images", "image_url")
_PILLOW_MODES_OF_PNG = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


@functools.cache
def _store() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="burnish-images-")
    Path(folder.name, _FOLDER).mkdir()
    return folder


def _stored(content: bytes) -> str:
    file = Path(_store().name, _FOLDER, hashlib.sha256(content).hexdigest()[:32])
    if not file.exists():
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as new:
            new.write(content)
        Path(new.name).replace(file)
    return str(file)


def _as_png(image: Any) -> bytes:
    """It keeps the image's pixels, its transparency, and any rotation tag."""
    stream = io.BytesIO()
    plain = image if image.mode in _PILLOW_MODES_OF_PNG else image.convert("RGBA")
    plain.save(stream, "PNG", compress_level=1, exif=image.getexif(), icc_profile=None)
    return stream.getvalue()


def file_of(image: Any) -> Any:
    """Of a Pillow image, bytes, a data: URL, a path, or `datasets`' dict. The core judges anything else."""
    if isinstance(image, Mapping):
        return next((file_of(image[key]) for key in ("bytes", "path", "url") if image.get(key)), image)
    try:
        if isinstance(image, str) and image.startswith("data:") and ";base64," in image:
            return _stored(binascii.a2b_base64(image.partition(",")[2]))
        if hasattr(image, "getexif"):
            return _stored(_as_png(image))
    except (OSError, ValueError) as error:
        raise InputError(f"an image cannot be read: {error}") from None
    if isinstance(image, bytes):
        return _stored(image)
    return os.fspath(image) if isinstance(image, os.PathLike) else image


def with_files(value: Any, is_image: bool = False) -> Any:
    """A row or a conversation, with `file_of` each image in its columns and parts."""
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == "object":
        return [with_files(item, is_image) for item in value]
    if is_image:
        return file_of(value)
    if not isinstance(value, Mapping):
        return value
    keys = (*_KEYS, "url", "path") if value.get("type") == "image" else _KEYS
    return {key: with_files(item, str(key).lower() in keys) for key, item in value.items()}


def is_image_part(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("image", "image_url")


def images_in(conversation: Iterable[Mapping[str, Any]]) -> list[Any]:
    """Those that its parts hold."""
    contents = (message.get("content") for message in conversation)
    parts = (
        part for content in contents if isinstance(content, list) for part in filter(is_image_part, content)
    )
    found = (
        next((part[key] for key in (*_KEYS, "url", "path") if part.get(key) is not None), None)
        for part in parts
    )
    return [image for image in found if image is not None]


def name_of(file: str) -> str:
    """It is the same in every process: a stored file is named from the store, and by its content."""
    return str(Path(file).absolute()).removeprefix(_store().name + os.sep)


def located(names: Iterable[str]) -> list[str]:
    return [str(Path(_store().name, name)) for name in names]


def images_column(names: Sequence[str]) -> dict[str, Any]:
    return {"images": list(names)} if names else {}


def copy_stored(names: Iterable[str], folder: Path) -> None:
    """So that a file of rows in `folder` can have those names."""
    for name in names:
        if not Path(name).is_absolute() and not (folder / name).exists():
            (folder / _FOLDER).mkdir(exist_ok=True)
            Path(shutil.copyfile(Path(_store().name, name), folder / f"{name}.new")).replace(folder / name)


@dataclasses.dataclass(frozen=True)
class PixelValues:
    """What a processor returns in place of pixels, for `generate` or a call of the model."""

    rows: Sequence[Sequence[str]]  # the names of each row's images
    max_image_tokens: int | None

    def to(self, *places: object, **options: object) -> "PixelValues":
        return self

    def repeated(self, copies: int) -> "PixelValues":
        return PixelValues([row for row in self.rows for _ in range(copies)], self.max_image_tokens)

    @staticmethod
    def of(given: Any, rows: int) -> "PixelValues":
        if given is None:
            return PixelValues([[]] * rows, None)
        if not isinstance(given, PixelValues) or len(given.rows) != rows:
            raise InputError(
                "pixel_values must come with their input_ids, from one call of Burnish's processor"
            )
        return given
