"""Tunes SmolVLM's decoder with PEFT, SDPA and fused AdamW on the CPU, and prints a line of JSON a step."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from peer_precision import name_of, peer_dtype
from PIL import Image
from random_model import RANK
from workloads import UNTRAINED


def collate(processor: Any, rows: list[dict[str, Any]], folder: Path) -> dict[str, Any]:
    """Padding is on the right, so no mask is needed. Only the answers' logits are computed."""
    images = [[Image.open(folder / name) for name in row["images"]] for row in rows]
    texts = [processor.apply_chat_template(row["messages"]) for row in rows]
    prompt = processor.apply_chat_template(rows[0]["messages"][:1], add_generation_prompt=True)
    asked = len(processor(text=prompt, images=images[0])["input_ids"][0])
    inputs = processor(text=texts, images=images, padding=True, padding_side="right", return_tensors="pt")
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, UNTRAINED)[:, asked:]
    return {"input_ids": inputs["input_ids"], "pixel_values": inputs["pixel_values"], "labels": labels}


def main(name: str, path: Path, rows_a_step: int, epochs: int) -> None:
    dtype = peer_dtype("fastest", "cpu")
    processor = transformers.AutoProcessor.from_pretrained(name, size={"longest_edge": 512})
    base = transformers.AutoModelForImageTextToText.from_pretrained(
        name, dtype=dtype, attn_implementation="sdpa"
    )
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=r".*text_model.*_proj")
    )
    model.train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=2e-4, weight_decay=0, fused=True)
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    batches = [
        collate(processor, rows[at : at + rows_a_step], path.parent)
        for at in range(0, len(rows), rows_a_step)
    ]
    for batch in batches * epochs:
        start = time.perf_counter()
        labels = batch["labels"]
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            logits = model(
                batch["input_ids"],
                pixel_values=batch["pixel_values"],
                logits_to_keep=labels.shape[1] + 1,
                use_cache=False,
            ).logits
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(
            json.dumps(
                {"seconds": time.perf_counter() - start, "loss": loss.item(), "precision": name_of(dtype)}
            )
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
