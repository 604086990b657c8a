"""The peer: Transformers + PEFT with SDPA and fused AdamW.

It is given a folder with the model, start/, rows.jsonl and workload.json, and prints a line of JSON a step.
"""

import json
import math
import sys
import time
from pathlib import Path

import torch
from peer_precision import name_of, peer_dtype
from peft import PeftModel
from transformers import AutoModelForCausalLM
from workloads import UNTRAINED, Row, Workload


def collate(rows: list[Row], device: str) -> dict[str, torch.Tensor]:
    """Pads on the right, where causal attention needs no mask, and so SDPA keeps its fastest kernel."""
    length = max(len(row["input_ids"]) for row in rows)
    return {
        key: torch.tensor([row[key] + [padding] * (length - len(row[key])) for row in rows], device=device)
        for key, padding in [("input_ids", 0), ("labels", UNTRAINED)]
    }


def main(folder: Path) -> None:
    workload = Workload(**json.loads((folder / "workload.json").read_text()))
    device, dtype = workload.device, peer_dtype("fastest", workload.device)
    base = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="sdpa", device_map=device
    )
    if workload.recompute:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    model = base if workload.full else PeftModel.from_pretrained(base, folder / "start", is_trainable=True)
    model.train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=2e-4, weight_decay=0, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)

    def step(batch: list[Row], rows_at_once: int) -> tuple[float, float]:
        optimizer.zero_grad()
        trained = sum(label != UNTRAINED for row in batch for label in row["labels"][1:])
        losses = []
        for first in range(0, len(batch), rows_at_once):
            inputs = collate(batch[first : first + rows_at_once], device)
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                loss = model(**inputs, num_items_in_batch=trained, use_cache=False).loss
            scaler.scale(loss).backward()
            losses.append(loss.detach())
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        scaler.step(optimizer)
        scaler.update()
        return float(sum(losses)), float(norm)

    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    size = workload.rows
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
            if rows_at_once > 1:
                rows_at_once //= 2
            elif not base.is_gradient_checkpointing:
                base.gradient_checkpointing_enable({"use_reentrant": False})
            else:
                raise
            continue
        if is_first and not math.isfinite(norm) and scaler.get_scale() > 1:
            continue  # the scaler skipped the update, and this step's gradient is the one that is compared
        is_first = False
        memory = torch.cuda.max_memory_allocated() if device == "cuda" else None
        seconds = time.perf_counter() - start
        figures = {"seconds": seconds, "loss": loss, "grad_norm": norm, "memory_bytes": memory}
        choices = {"rows_at_once": rows_at_once, "recompute": base.is_gradient_checkpointing}
        print(json.dumps(figures | choices | {"precision": name_of(dtype)}))
        del batches[0]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
