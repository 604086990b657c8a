"""Makes a data set by calling `generate` in a loop. Memory stays flat however long it runs.

At full size:  python make_data.py --model unsloth/gemma-2-9b-it --rows 100000

`burnish generate data=FILE output=FILE` does the same from a file of prompts, and resumes after a kill.
"""

import argparse
import itertools
import json
from pathlib import Path

from burnish import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, cuda

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--rows", type=int, default=16)
parser.add_argument("--output", type=Path, default="questions.jsonl")
options = parser.parse_args()

BATCH = 8  # decoding several prompts together costs little more than decoding one
topics = itertools.islice(itertools.cycle(["tides", "bread", "chess", "bees", "bridges"]), options.rows)

model = AutoModelForCausalLM.from_pretrained(options.model)
tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
config = GenerationConfig(max_new_tokens=40, do_sample=True, temperature=0.7, repetition_penalty=1.1)

with options.output.open("a") as output:
    while batch := list(itertools.islice(topics, BATCH)):
        chats = [[{"role": "user", "content": f"Ask one short question about {topic}."}] for topic in batch]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
        )
        answers = model.generate(**inputs, generation_config=config)[:, inputs.input_ids.shape[1] :]
        for topic, question in zip(
            batch, tokenizer.batch_decode(answers, skip_special_tokens=True), strict=True
        ):
            output.write(json.dumps({"topic": topic, "question": question}) + "\n")
        print(f"{len(batch)} more rows in {options.output}; {cuda.memory_reserved() >> 20} MiB in use")
