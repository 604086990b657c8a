"""Takes steps with TRL's GRPOTrainer, and prints a line of JSON for each."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from peer_precision import name_of, peer_dtype
from random_model import RANK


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

    class Timer(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.start = time.perf_counter()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            if on_gpu:
                torch.cuda.synchronize()
            self.seconds = time.perf_counter() - self.start

        def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
            if "loss" in logs:
                assert logs["completions/mean_length"] == tokens
                memory = torch.cuda.max_memory_allocated() if on_gpu else None
                figures = {"seconds": self.seconds, "loss": logs["loss"], "memory_bytes": memory}
                print(json.dumps(figures | {"precision": name_of(dtype)}), flush=True)

    config = trl.GRPOConfig(
        tempfile.mkdtemp(),
        use_cpu=not on_gpu,
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": dtype},
        optim="adamw_torch_fused",
        report_to=[],
        save_strategy="no",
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
    )
    lora = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    data = datasets.Dataset.from_list([json.loads(line) for line in Path(rows).read_text().splitlines()])
    trainer = trl.GRPOTrainer(model, length, config, data, peft_config=lora, callbacks=[Timer()])
    for printer in (transformers.PrinterCallback, transformers.ProgressCallback):
        trainer.remove_callback(printer)
    trainer.train()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4], *map(int, sys.argv[5:]))
