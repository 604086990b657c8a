"""Takes steps with TRL's GRPOTrainer, and prints a line of JSON for each."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import trl
from peer_precision import name_of, peer_dtype
from peer_trl import StepTimer, fastest_settings, train_lora


def main(
    model: str,
    rows: str,
    device: str,
    precision: str,
    steps: int,
    prompts: int,
    generations: int,
    tokens: int,
) -> None:
    dtype, on_gpu = peer_dtype(precision, device), device == "cuda"

    def length(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
        return [1 / max(1, len(messages[0]["content"])) for messages in completions]

    class Printer(StepTimer):
        def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
            if "loss" in logs:
                assert logs["completions/mean_length"] == tokens
                memory = torch.cuda.max_memory_allocated() if on_gpu else None
                figures = {"seconds": self.seconds, "loss": logs["loss"], "memory_bytes": memory}
                print(json.dumps(figures | {"precision": name_of(dtype)}), flush=True)

    config = trl.GRPOConfig(
        tempfile.mkdtemp(),
        logging_steps=1,
        max_steps=steps,
        per_device_train_batch_size=prompts * generations,
        num_generations=generations,
        max_completion_length=tokens,
        generation_kwargs={"min_new_tokens": tokens},
        temperature=0.9,
        top_k=50,
        beta=0.08,
        loss_type="grpo",
        learning_rate=3e-6,
        **fastest_settings(dtype, device),
    )
    train_lora(trl.GRPOTrainer, model, Path(rows), Printer(), args=config, reward_funcs=length)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4], *map(int, sys.argv[5:]))
