"""The peer: Transformers + PEFT with SDPA and fused AdamW, in fp32 on a CPU and in 16 bits on a GPU.

Prints a line of JSON for each step.
"""

import json
import math
import sys
import time
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM
from workloads import UNTRAINED, WORKLOADS, Row


def collate(rows: list[Row], device: str) -> dict[str, torch.Tensor]:
    """Pads on the right, where causal attention needs no mask, and so SDPA keeps its fastest kernel."""
    length = max(len(row["input_ids"]) for row in rows)
    return {
        key: torch.tensor([row[key] + [padding] * (length - len(row[key])) for row in rows], device=device)
        for key, padding in [("input_ids", 0), ("labels", UNTRAINED)]
    }


def main(workload_name: str, model_folder: str, rows_file: str, rows_per_step: str) -> None:
    workload = WORKLOADS[workload_name]
    device, dtype = workload.device, torch.float32
    if device == "cuda":
        dtype = torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16
    base = AutoModelForCausalLM.from_pretrained(model_folder, dtype=dtype, attn_implementation="sdpa").to(
        device
    )
    if workload.recompute:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    model = PeftModel.from_pretrained(base, Path(model_folder, "start"), is_trainable=True).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=2e-4, weight_decay=0, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)

    def step(batch: list[Row], rows_at_once: int) -> tuple[float, float]:
        optimizer.zero_grad()
        trained = sum(label != UNTRAINED for row in batch for label in row["labels"][1:])
        losses = []
        for first in range(0, len(batch), rows_at_once):
            inputs = collate(batch[first : first + rows_at_once], device)
            with torch.autocast(device, dtype, enabled=device == "cuda"):
                loss = model(**inputs, num_items_in_batch=trained, use_cache=False).loss
            scaler.scale(loss).backward()
            losses.append(loss.detach())
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        scaler.step(optimizer)
        scaler.update()
        return float(sum(losses)), float(norm)

    rows = [json.loads(line) for line in Path(rows_file).read_text().splitlines()]
    size = int(rows_per_step)
    batches = [rows[first : first + size] for first in range(0, len(rows), size)]
    # Halved until it fits. A Jetson that runs out raises an assertion about NVML, so it starts at one.
    on_jetson = device == "cuda" and torch.cuda.get_device_properties(0).is_integrated
    rows_at_once = 1 if on_jetson or not workload.peer_pads else size
    is_first = True
    while batches:
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        try:
            loss, norm = step(batches[0], rows_at_once)
        except torch.OutOfMemoryError:
            if (rows_at_once := rows_at_once // 2) == 0:
                raise
            continue
        if is_first and not math.isfinite(norm) and scaler.get_scale() > 1:
            continue  # the scaler skipped the update, and this step's gradient is the one that is compared
        is_first = False
        memory = torch.cuda.max_memory_allocated() if device == "cuda" else None
        seconds = time.perf_counter() - start
        print(json.dumps({"seconds": seconds, "loss": loss, "grad_norm": norm, "memory_bytes": memory}))
        del batches[0]


if __name__ == "__main__":
    main(*sys.argv[1:])
