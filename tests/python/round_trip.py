"""Each form of row and each way of shaping prompts, followed from training to the exports.

Uses the command alone, so that tests/peers can go on to other programs.
"""

import json
import subprocess
from pathlib import Path

QUESTION = "What is 12 + 345?"
USER = {"role": "user", "content": QUESTION}
SYSTEM = {"role": "system", "content": "Be brief."}
ANSWER = {"role": "assistant", "content": "357"}
PAIR = {"prompt": QUESTION, "completion": "357"}
LABELLED = {"text": QUESTION, "label": "357"}
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "add",
            "description": "Adds.",
            "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}},
        },
    }
]
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 12}}}
# The columns of `inspect` that are trained on in these cases, in place of the row itself.
PREPARED = {"text": ["text"], "input_ids": ["input_ids", "labels"]}
# A row, the keys that it is trained with, and the messages that a server is sent.
CASES = {
    "messages": ({"messages": [USER, ANSWER]}, {}, [USER]),
    "sharegpt": (
        {"conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": "357"}]},
        {},
        [USER],
    ),
    "pair": (PAIR, {}, [USER]),
    "pair_of_messages": ({"prompt": [USER], "completion": [ANSWER]}, {}, [USER]),
    "alpaca": ({"instruction": QUESTION, "input": "", "output": "357"}, {}, [USER]),
    "question": ({"question": QUESTION, "answer": "357"}, {}, [USER]),
    "columns": (LABELLED, {"data.prompt_column": "text", "data.completion_column": "label"}, [USER]),
    "prompt_template": (
        LABELLED,
        {"data.prompt_template": "'Sum: {{ text }}'", "data.completion_column": "label"},
        [USER | {"content": f"Sum: {QUESTION}"}],
    ),
    "system": (PAIR, {"system": SYSTEM["content"]}, [USER]),
    "chat_template": (PAIR, {"model.chat_template": "mine.jinja"}, [USER]),
    **dict.fromkeys(PREPARED, ({"messages": [USER, ANSWER]}, {}, [USER])),
    "tools": ({"messages": [USER, {"role": "assistant", "tool_calls": [CALL]}], "tools": TOOLS}, {}, [USER]),
    "variables": (
        PAIR,
        {"model.chat_template": "tone.jinja", "+data.template_variables.tone": "dry"},
        [USER],
    ),
}


def follow(program, model, case):
    """Works in the current folder, where it leaves run/, merged/ and tuned.gguf. Gives the prompt's ids."""

    def burnish(*words, typed=""):
        result = subprocess.run([*program, *words, "--json"], input=typed, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    row, keys, _ = CASES[case]
    Path("mine.jinja").write_text(TEMPLATE)
    Path("tone.jinja").write_text("Tone: {{ tone }}." + TEMPLATE)
    for name in ("rows.jsonl", "new.jsonl"):
        Path(name).write_text(json.dumps(row))
    training = [f"model={model}", "data=rows.jsonl", *(f"{key}={value}" for key, value in keys.items())]
    (example,) = burnish("inspect", *training)
    prompt = example["input_ids"][: next(i for i, label in enumerate(example["labels"]) if label != -100)]
    if case in PREPARED:
        Path("rows.jsonl").write_text(json.dumps({name: example[name] for name in PREPARED[case]}))
        assert burnish("inspect", *training)[0]["input_ids"][: len(prompt)] == prompt
    burnish("sft", *training, "output_dir=run", "training.sample_answers=0")
    burnish("export", "run=run", "output=merged", "quantization=f32")
    burnish("export", "run=run", "output=tuned.gguf", "format=gguf")

    Path("ids.jsonl").write_text(json.dumps({name: example[name] for name in ("input_ids", "labels")}))
    Path("prompt.jsonl").write_text(json.dumps({"input_ids": prompt}))
    Path("run/adapter").rename("adapter")  # away from the run's config

    # Every id of a prompt shows in the loss, and in what a model of random weights answers.
    greedy = ["generation.temperature=0", "generation.max_generation_steps=12"]
    for tuned in ("adapter=adapter", "model=merged"):
        assert (
            burnish("evaluate", tuned, "data=new.jsonl")[0]["loss"]
            == burnish("evaluate", tuned, "data=ids.jsonl")[0]["loss"]
        )
        (expected,) = burnish("generate", tuned, "data=prompt.jsonl", *greedy)
        (of_row,) = burnish("generate", tuned, "data=new.jsonl", *greedy)
        assert of_row["completion_ids"] == expected["completion_ids"]
        if "tools" in row:  # which only a row can bring
            continue
        (of_key,) = burnish("generate", tuned, f"prompt={QUESTION}", *greedy)
        (of_chat,) = burnish("chat", tuned, *greedy, typed=QUESTION + "\n")
        assert of_chat["prompt_tokens"] == len(prompt)
        for answer in (of_key, of_chat):
            assert answer["completion_ids"] == expected["completion_ids"]
    return prompt
