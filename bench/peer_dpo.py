"""Takes an epoch with TRL's DPOTrainer on the CPU, and prints a line of JSON for each step."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import trl
from peer_precision import name_of, peer_dtype
from peer_trl import StepTimer, fastest_settings, train_lora


def main(model: str, pairs: Path, pairs_a_step: int) -> None:
    dtype = peer_dtype("fastest", "cpu")

    class Printer(StepTimer):
        def on_step_end(self, *arguments: Any, **__: Any) -> None:
            super().on_step_end(*arguments)
            print(json.dumps({"seconds": self.seconds, "precision": name_of(dtype)}), flush=True)

    config = trl.DPOConfig(
        tempfile.mkdtemp(dir=pairs.parent),
        pad_to_multiple_of=None,  # by default 128, which would waste most of these short rows
        num_train_epochs=1,
        per_device_train_batch_size=pairs_a_step,
        train_sampling_strategy="sequential",
        **fastest_settings(dtype, "cpu"),
    )
    train_lora(trl.DPOTrainer, model, pairs, Printer(), args=config)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
