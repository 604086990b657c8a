"""A trainer's `evaluate`, by way of the command's."""

import functools
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import ranks
from .errors import warn
from .keys import Keys
from .listener import Listener
from .model import Model
from .run_folder import write_lines


class _Scoring(Listener):
    def on_note(self, message: str) -> None:
        """They tell only of temporary files."""


def score_lines(
    model: Model,
    lines: Iterable[object],
    keys: Keys,
    redraws: bool,
    is_own_reference: bool = False,
    teacher: Model | None = None,
) -> tuple[dict[str, float], dict[str, Any]]:
    """The loss under the trainer's names, and all of the command's results."""
    with tempfile.TemporaryDirectory() as folder, _Scoring(redraws=redraws) as listener:
        file = Path(folder, "eval_dataset.jsonl")
        write_lines(file, ranks.on_leader("evaluate", lambda: list(lines)), file.parent)
        # As a held-out set, so that only unseen rows count, as in training.
        keys.set("data.eval_dataset", file)
        keys.set("output_dir", Path(folder, "scores"))
        keys.set("data.cache_dir", None)
        other = None if teacher is None else teacher.core
        score = functools.partial(
            model.core.evaluate, keys.json(), model.uses_adapter, is_own_reference, other, listener
        )
        scores = json.loads(ranks.on_each("evaluate", score)[0])
    figures = {"loss": scores["loss"]}
    if scores["overlapping"]:
        warn(f"eval_dataset: {scores['overlapping']:,} rows were trained on, and are not in eval_loss")
    elif scores["trained_on"]:
        warn("eval_dataset: every row was trained on, so eval_loss says nothing of new rows")
        figures["trained_on_loss"] = scores["loss"]
    return figures, scores
