"""GRPO with GSM8K's four rewards and one of our own. As it is, it takes a few steps on made-up problems.

At full size:  python gsm8k_grpo.py --model unsloth/gemma-3-1b-it --data openai/gsm8k --steps 250 --length 512
"""

import argparse
import re
from typing import Any

from burnish import FastLanguageModel, GRPOConfig, GRPOTrainer, load_rows, rewards

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--data", help="a file or a name on the hub, with question and answer")
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--length", type=int, default=64, help="of a completion, in tokens")
options = parser.parse_args()

OWN_ROWS = [
    {
        "question": f"A tray holds {eggs} eggs. How many do {trays} trays hold?",
        "answer": f"#### {eggs * trays}",
    }
    for eggs in range(2, 10)
    for trays in range(2, 6)
]
rows = (
    load_rows(options.data, "main" if options.data == "openai/gsm8k" else None) if options.data else OWN_ROWS
)
system = {"role": "system", "content": rewards.GSM8K_INSTRUCTION}
dataset = [
    {"prompt": [system, {"role": "user", "content": row["question"]}], "answer": row["answer"]}
    for row in rows
]


def mentions_answer(completions: list[Any], answer: list[str], **columns: Any) -> list[float]:
    """A reward function gets `prompts`, `completions`, their ids, and each other column of the rows."""
    numbers = [re.findall(r"\d+", completion[0]["content"]) for completion in completions]
    return [0.5 * (right.split()[-1] in found) for right, found in zip(answer, numbers, strict=True)]


model, tokenizer = FastLanguageModel.from_pretrained(options.model, load_in_4bit=False)
model = FastLanguageModel.get_peft_model(model, r=32, lora_alpha=32)

trainer = GRPOTrainer(
    model=model,
    processing_class=tokenizer,
    reward_funcs=[*rewards.gsm8k, mentions_answer],
    train_dataset=dataset,
    args=GRPOConfig(
        output_dir="outputs/gsm8k",
        per_device_train_batch_size=8,  # completions: 2 prompts, 4 times each
        num_generations=4,
        max_completion_length=options.length,
        max_steps=options.steps,
        learning_rate=5e-6,
        max_grad_norm=0.1,
        logging_steps=1,
    ),
)
trainer.train()
print(trainer.last_completions["completion"][0])
