"""What `generate` hands its tokens to as they come."""

import queue
from typing import Any

from . import _native
from .arguments import require_ours
from .tensors import Tensor
from .tokenizer import DECODING, Tokenizer


class TextStreamer:
    """Prints the text. A subclass overrides `on_finalized_text`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        skip_prompt: bool = False,
        skip_special_tokens: bool = False,
        **others: Any,
    ) -> None:
        require_ours(type(self).__name__, "tokenizer", tokenizer, Tokenizer)
        DECODING.check(type(self).__name__, others)
        self.tokenizer = tokenizer
        self.skip_prompt = skip_prompt
        self.skip_special_tokens = skip_special_tokens
        self._decoder: _native.StreamDecoder | None = None

    def put(self, value: Any) -> None:
        """The first value is the prompt."""
        if self._decoder is None:
            self._decoder = _native.StreamDecoder(self.tokenizer.core, bool(self.skip_special_tokens))
            if self.skip_prompt:
                return
        if text := "".join(map(self._decoder.push, Tensor.of(value).ravel().tolist())):
            self.on_finalized_text(text)

    def end(self) -> None:
        decoder, self._decoder = self._decoder, None
        self.on_finalized_text(decoder.finish() if decoder else "", stream_end=True)

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        print(text, end="\n" if stream_end else "", flush=True)


class TextIteratorStreamer(TextStreamer):
    """Yields the text, while `generate` runs on another thread."""

    def __init__(
        self, tokenizer: Tokenizer, skip_prompt: bool = False, timeout: float | None = None, **options: Any
    ) -> None:
        super().__init__(tokenizer, skip_prompt, **options)
        self.timeout = timeout
        self._pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self._pieces.put(text)
        if stream_end:
            self._pieces.put(None)

    def __iter__(self) -> "TextIteratorStreamer":
        return self

    def __next__(self) -> str:
        piece = self._pieces.get(timeout=self.timeout)
        if piece is None:
            raise StopIteration
        return piece
