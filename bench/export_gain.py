"""How much of a brief fine-tune's gain in held-out loss each export keeps, as Transformers reads it.

Usage: export_gain.py ALPACA_JSON FOLDER
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

BURNISH = Path(__file__).parents[1] / "build" / "burnish"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RATES = {"the default rate": [], "1e-5": ["optimizer.learning_rate=1e-5"]}
MIXES = ["f16", "q8_0", "q5_k_m", "q4_k_m"]


def burnish(*words: object) -> list[dict[str, Any]]:
    command = [str(word) for word in (BURNISH, *words, "--json")]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


def load(path: str | Path) -> Any:
    place = Path(path)
    where = {"gguf_file": place.name} if place.suffix == ".gguf" else {}
    return transformers.AutoModelForCausalLM.from_pretrained(
        place.parent if where else path, dtype=torch.float32, **where
    )


def loss_of(model: Any, rows: list[dict[str, Any]]) -> float:
    counts = [sum(label != -100 for label in row["labels"]) for row in rows]
    losses = [
        model(input_ids=torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss.item()
        for row in rows
    ]
    return float(sum(count * loss for count, loss in zip(counts, losses, strict=True)) / sum(counts))


def main(source: Path, folder: Path) -> None:
    torch.set_grad_enabled(False)
    folder.mkdir(parents=True)
    rows = [row | {"output": row["output"].upper()} for row in json.loads(source.read_text())]
    (folder / "train.json").write_text(json.dumps(rows[40:]))
    (folder / "test.json").write_text(json.dumps(rows[:40]))
    held_out = burnish("inspect", f"model={MODEL}", f"data={folder}/test.json")
    before = loss_of(load(MODEL), held_out)

    def exported(name: str, *keys: str) -> float:
        burnish("export", *keys, f"output={folder / name}")
        return loss_of(load(folder / name), held_out)

    print(f"Base: loss {before:.4f}")
    untuned = {
        mix: exported(f"base-{mix}.gguf", f"model={MODEL}", "format=gguf", f"quantization={mix}")
        for mix in MIXES
    }
    for number, (rate, keys) in enumerate(RATES.items()):
        run = folder / f"run-{number}"
        brief = ["training.num_batches=20", "data.eval_fraction=0", *keys]
        burnish("sft", f"model={MODEL}", f"data={folder}/train.json", f"output_dir={run}", *brief)
        gain = before - loss_of(peft.PeftModel.from_pretrained(load(MODEL), run / "adapter").eval(), held_out)
        print(f"At {rate}: the adapter gains {gain:.4f}")
        print(f"  merged: {(before - exported(f'merged-{number}', f'run={run}')) / gain:.1%} kept")
        for mix in MIXES:
            loss = exported(f"{number}-{mix}.gguf", f"run={run}", "format=gguf", f"quantization={mix}")
            print(
                f"  {mix}: loss {loss:.4f}, {(untuned[mix] - loss) / gain:.1%} kept from {untuned[mix]:.4f}"
            )
    measure_qlora(folder, held_out)


def measure_qlora(folder: Path, held_out: list[dict[str, Any]]) -> None:
    """An export in fp32 rounds nothing, and so stands for the adapter on its NF4 base."""
    run = folder / "qlora"
    brief = ["training.num_batches=20", "data.eval_fraction=0", "model.quantization=nf4"]
    burnish("sft", f"model={MODEL}", f"data={folder}/train.json", f"output_dir={run}", *brief)
    losses = []
    for name, keys in {
        "base": ["step=0", "quantization=f32"],
        "exact": ["quantization=f32"],
        "merged": [],
    }.items():
        burnish("export", f"run={run}", *keys, f"output={folder}/qlora-{name}")
        losses.append(loss_of(load(folder / f"qlora-{name}"), held_out))
    before, exact, merged = losses
    print(f"QLoRA gains {before - exact:.4f}; merged: {(before - merged) / (before - exact):.1%} kept")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
