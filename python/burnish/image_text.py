"""The text that stands for images in a model's prompts."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _native
from .errors import InputError
from .images import PixelValues, file_of, name_of


def _flat(images: Any) -> list[Any]:
    if isinstance(images, list | tuple):
        return [image for item in images for image in _flat(item)]
    return [] if images is None else [images]


def _checked_file(image: Any) -> str:
    file = file_of(image)
    if not isinstance(file, str):
        raise InputError(f"expected a Pillow image, a path or a data: URL, found {image!r:.80}")
    if "://" in file:
        raise InputError(
            f"{file:.80} is a URL, and none is ever fetched. Download the image, and give it or its path"
        )
    return file


@dataclasses.dataclass
class ImageText:
    core: _native.Images
    max_image_tokens: int | None

    @staticmethod
    def of(model_folder: Path, text: _native.Text, max_image_tokens: int | None) -> "ImageText":
        return ImageText(_native.Images(model_folder, text), max_image_tokens)

    def expand(self, texts: Sequence[str], images: Any) -> tuple[list[str], PixelValues]:
        """Each marker takes the next image, as in Transformers."""
        files, marker = list(map(_checked_file, _flat(images))), self.core.marker
        if (count := sum(text.count(marker) for text in texts)) != len(files):
            raise InputError(
                f"there are {len(files)} images, and the text has {marker} {count} times. "
                'Give each image a part {"type": "image"}, and call apply_chat_template'
            )
        remaining = iter(files)
        rows = [list(itertools.islice(remaining, text.count(marker))) for text in texts]
        expanded = []
        for text, own in zip(texts, rows, strict=True):
            first, *rest = text.split(marker)
            fills = (self.core.text_of(file, self.max_image_tokens) for file in own)
            expanded.append(first + "".join(fill + after for fill, after in zip(fills, rest, strict=True)))
        return expanded, PixelValues([list(map(name_of, own)) for own in rows], self.max_image_tokens)

    def check_uncut(self, texts: Sequence[str], rows: Sequence[Sequence[int]], text: _native.Text) -> None:
        placeholder = self.core.placeholder
        if any(
            row.count(text.find(placeholder)) != whole.count(placeholder)
            for whole, row in zip(texts, rows, strict=True)
        ):
            raise InputError(
                "truncation would cut an image. Raise max_length, or lower the processor's max_image_tokens"
            )
