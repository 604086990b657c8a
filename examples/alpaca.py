"""QLoRA on instructions in Alpaca's form. As it is, it teaches a small model one habit, in a minute or two.

At full size:  python alpaca.py --model unsloth/mistral-7b-v0.3 --data unsloth/alpaca-cleaned --steps 60
"""

import argparse

from burnish import FastLanguageModel, SFTConfig, SFTTrainer, TextStreamer, load_rows

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--data", help="a file or a name on the hub, with instruction, input and output")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()

PROMPT = "### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n"
OWN_ROWS = [
    {"instruction": "Make a label.", "input": f"{count} {thing}", "output": f"[{thing} x{count}]"}
    for thing in ("bolts", "nails", "hinges", "washers", "screws", "hooks", "rivets", "springs")
    for count in range(2, 22)
]
rows = load_rows(options.data) if options.data else OWN_ROWS

model, tokenizer = FastLanguageModel.from_pretrained(options.model, max_seq_length=2048, load_in_4bit=True)
model = FastLanguageModel.get_peft_model(model, r=16, lora_alpha=16)

trainer = SFTTrainer(
    model=model,
    processing_class=tokenizer,
    train_dataset=[{"text": PROMPT.format(**row) + row["output"]} for row in rows],
    args=SFTConfig(
        output_dir="outputs/alpaca",
        per_device_train_batch_size=8,
        max_steps=options.steps,
        warmup_steps=options.steps // 10,
        learning_rate=2e-4 if options.data else 2e-3,
        optim="adamw_8bit",
        logging_steps=5,
    ),
)
trainer.train()

question = rows[0] if options.data else {"instruction": "Make a label.", "input": "30 clamps"}
inputs = tokenizer(PROMPT.format(**question), return_tensors="pt").to(model.device)
model.generate(**inputs, max_new_tokens=48, streamer=TextStreamer(tokenizer))
model.save_pretrained("outputs/alpaca_lora")
