"""What the peers that are TRL's trainers have in common."""

import json
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
from random_model import RANK


class StepTimer(transformers.TrainerCallback):  # type: ignore[misc]
    """Holds in `seconds` what the last step took."""

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, arguments: transformers.TrainingArguments, *_: Any, **__: Any) -> None:
        if not arguments.use_cpu:
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.start


def fastest_settings(dtype: torch.dtype, device: str) -> dict[str, Any]:
    return {
        "use_cpu": device == "cpu",
        "bf16": dtype == torch.bfloat16,
        "fp16": dtype == torch.float16,
        "gradient_checkpointing": False,
        "model_init_kwargs": {"dtype": dtype},
        "optim": "adamw_torch_fused",
        "report_to": [],
        "save_strategy": "no",
    }


def train_lora(kind: type[Any], model: str, rows: Path, timer: StepTimer, **arguments: Any) -> None:
    """Trains with a trainer of that kind, which prints nothing but what `timer` does."""
    lora = peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    data = datasets.Dataset.from_list([json.loads(line) for line in rows.read_text().splitlines()])
    trainer = kind(model, train_dataset=data, peft_config=lora, callbacks=[timer], **arguments)
    for printer in (transformers.PrinterCallback, transformers.ProgressCallback):
        trainer.remove_callback(printer)
    trainer.train()
