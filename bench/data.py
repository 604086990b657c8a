"""Prepares rows for training with Burnish and with `datasets.map`, in turns, and compares time and memory."""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from random_model import write_model
from workloads import SMOLLM2_135M

ROOT = Path(__file__).parents[1]
# So small that planning and one step take no time: what is left of a run is its data.
TINY_MODEL = SMOLLM2_135M | {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}
ONE_STEP = [
    *["device=cpu", "data.packing=true", "data.eval_fraction=0"],
    *["training.num_batches=1", "training.micro_batch_size=1", "training.tokens_per_pass=512"],
]


def write_rows(source: Path, count: int, path: Path) -> None:
    """The source's questions and answers in a random order, each with numbers of its own."""
    generator = random.Random(0)
    rows = [json.loads(line) for line in source.read_text().splitlines()]
    with path.open("w") as file:
        for index in range(count):
            row = generator.choice(rows)
            print(json.dumps({"question": f"{index}. {row['question']}", "answer": row["answer"]}), file=file)


def write_tiny_model(tokenizer: Path, folder: Path) -> None:
    write_model(TINY_MODEL, folder)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (folder / name).write_bytes((tokenizer / name).read_bytes())


@dataclass
class Measurement:
    seconds: float
    processor_seconds: float
    peak_mib: float  # of the largest process
    printed: str


def measure(command: list[str], environment: dict[str, str]) -> Measurement:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}")
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def run_peer(model: str, rows: str, cache: str, processes: int) -> None:
    """The least that a trainer needs: the chat template and the tokenizer, with no labels."""
    import datasets
    import transformers

    # As the file has it: AutoTokenizer would split runs of spaces otherwise, and the counts would differ.
    template = json.loads(Path(model, "tokenizer_config.json").read_text())["chat_template"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=f"{model}/tokenizer.json", chat_template=template
    )

    def encode(batch: dict[str, list[str]]) -> dict[str, Any]:
        chats = [
            [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            for question, answer in zip(batch["question"], batch["answer"], strict=True)
        ]
        texts = tokenizer.apply_chat_template(chats, tokenize=False)
        encodings = tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return {"input_ids": [encoding.ids for encoding in encodings]}

    start = os.times()
    table = datasets.Dataset.from_json(rows, cache_dir=cache)
    table = table.map(encode, batched=True, remove_columns=table.column_names, num_proc=processes or None)
    end = os.times()
    tokens = sum(len(chunk.flatten()) for chunk in table.data.column("input_ids").chunks)
    print("peer:", end.elapsed - start.elapsed, sum(end[:4]) - sum(start[:4]), tokens)


def compare(program: str, model: Path, rows: Path, processes: int) -> str:
    """Burnish is timed from start to exit, and the peer only once its imports and tokenizer are loaded."""
    with tempfile.TemporaryDirectory() as cache:
        command = [program, "sft", f"model={model}", f"data={rows}", f"data.cache_dir={cache}", *ONE_STEP]
        own = measure([*command, f"output_dir={cache}/first"], {})
        cached = measure([*command, f"output_dir={cache}/second"], {})
        threads = {
            "TOKENIZERS_PARALLELISM": "false" if processes else "true",
            "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        }
        peer = measure(
            [sys.executable, __file__, "peer", str(model), str(rows), cache, str(processes)], threads
        )
    tokens = int(re.findall(r"with ([\d,]+) tokens", own.printed)[0].replace(",", ""))
    peer.seconds, peer.processor_seconds, peer_tokens = map(
        float, re.findall(r"peer: (.*)", peer.printed)[0].split()
    )
    if tokens != peer_tokens:
        sys.exit(f"Burnish made {tokens} tokens, and the peer {peer_tokens:.0f}")
    cells = [
        *[f"{tokens:,}", f"{own.seconds:.1f}", f"{peer.seconds:.1f}", f"{peer.seconds / own.seconds:.2f}x"],
        *[f"{own.processor_seconds:.1f}", f"{peer.processor_seconds:.1f}"],
        *[f"{own.peak_mib:,.0f}", f"{peer.peak_mib:,.0f}", f"{cached.seconds:.1f}"],
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="JSON Lines with a question and an answer, such as GSM8K's")
    parser.add_argument("tokenizer", type=Path, help="a folder with SmolLM2's tokenizer")
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument(
        "--peer-processes", type=int, default=os.cpu_count(), help="0: the tokenizer's own threads"
    )
    parser.add_argument("--program", default=str(ROOT / "build" / "burnish"))
    arguments = parser.parse_args()
    print("| Rows | Tokens | Seconds | Peer's | Ratio | CPU seconds | Peer's | Peak MiB | Peer's | Cached |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tiny_model(arguments.tokenizer, folder / "model")
        for count in arguments.rows:
            write_rows(arguments.source, count, folder / "rows.jsonl")
            result = compare(
                arguments.program, folder / "model", folder / "rows.jsonl", arguments.peer_processes
            )
            print(f"| {count:,} | {result} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["peer"]:
        run_peer(sys.argv[2], sys.argv[3], sys.argv[4], int(sys.argv[5]))
    else:
        main()
