"""The command and the package read rows by the same code, and so give the same tokens."""

import datetime
import json
import random
from pathlib import Path

import pytest
from burnish import AutoTokenizer, InputError, SFTTrainer
from tiny import ROWS, chat, command, logged, python, sft, trained_text

WORDS = ["Hi", " you", "42", "\n", "é🙂", "<|im_end|>", "{{ x }}", "<think>", "'"]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def random_row(rng):
    def text():
        return "a" + "".join(rng.choices(WORDS, k=rng.randrange(12)))

    def turns():
        return [message for _ in range(rng.randint(1, 3)) for message in chat(text(), text())]

    ids = [rng.randrange(3, 400) for _ in range(rng.randint(3, 9))]
    mask = [rng.randrange(2) for _ in ids[1:]] + [1]
    call = {"name": "f", "arguments": {"a": text()}}
    shared = [
        ("human", text()),
        ("function_call", json.dumps(call)),
        ("observation", text()),
        ("gpt", text()),
    ]
    forms = [
        {"text": text() * 20},
        {"prompt": text(), "completion": text()},
        {"prompt": turns()[:-1], "completion": [{"role": "assistant", "content": text()}]},
        {"instruction": text(), "input": text(), "output": text(), "history": [[text(), text()]]},
        {"question": text(), "context": text(), "answer": text(), "system": text()},
        {"messages": turns(), "chat_template_kwargs": {"tone": 1}},
        {"messages": [*chat(text()), {"role": "bot", "content": text(), "loss": False}, *turns()]},
        {"messages": [*chat(text()), {"role": "assistant", "content": text(), "reasoning_content": text()}]},
        {
            "messages": [*chat(text()), {"role": "assistant", "tool_calls": [{"function": call}]}],
            "tools": TOOLS,
        },
        {
            "conversations": [{"from": role, "value": value} for role, value in shared],
            "tools": json.dumps(TOOLS),
        },
        {"input_ids": ids, "completion_mask": mask, "attention_mask": [0] + [1] * (len(ids) - 1)},
        {"input_ids": ids, "labels": ids, "completion_mask": mask, "seq_lengths": [2, len(ids) - 2]},
    ]
    return rng.choice(forms) | {"id": rng.random(), "source": text()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rules", ["trl", "burnish"])
def test_the_command_and_python_give_the_same_ids_and_labels(model, models, rules, seed):
    rng = random.Random(seed)
    rows = [random_row(rng) for _ in range(150)]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys = [f"model={models['llama']}", "data=rows.jsonl", f"data.rules={rules}", "data.max_length=400"]
    result = python("-m", "burnish", "inspect", *keys, "--json")
    assert result.returncode == 0, result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]

    options = {} if rules == "trl" else {"rules": rules, "truncation": "auto"}
    examples = sft(model, rows, max_length=400, dataset_kwargs=options).train_dataset
    assert examples["input_ids"] == [line["input_ids"] for line in lines]
    assert examples["labels"] == [line["labels"] for line in lines]
    assert {line["row"] for line in lines} == set(range(1, 151))


def test_metadata_of_any_type_stops_nothing(model):
    row = {"text": "Hi", "day": datetime.date(2020, 1, 1), "score": float("nan"), "raw": b"\xff"}
    assert trained_text(sft(model, [row])) == "Hi<|im_end|>"


def test_an_ambiguous_row_says_how_to_settle_it(model):
    rows = [{"prompt": "a", "chosen": " b", "rejected": " c"}]
    with pytest.raises(InputError, match=r'train_dataset\[0\].*dataset_kwargs\["completion_column"\]=chosen'):
        sft(model, rows)
    assert trained_text(sft(model, rows, dataset_kwargs={"completion_column": "chosen"})) == " b<|im_end|>"


def test_the_saved_template_shows_calls_as_they_were_trained(model):
    call = {"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    messages = [*chat("Go"), {"role": "assistant", "content": "", "tool_calls": [call]}]
    trainer = sft(model, [{"messages": messages, "tools": TOOLS}], assistant_only_loss=True)
    trainer.train()
    saved = AutoTokenizer.from_pretrained("run/adapter")
    assert (
        saved.apply_chat_template(messages, TOOLS, return_dict=False) == trainer.train_dataset[0]["input_ids"]
    )
    assert saved.parse_response(trained_text(trainer))["tool_calls"] == [call]


def test_a_row_of_several_examples_is_trained_whole(model, tokenizer):
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content.split('</think>')[-1] + eos_token }}{% endfor %}"
        "{{ 'assistant:' if add_generation_prompt }}"
    )
    rows = [{"messages": chat("a", "<think>r</think>b") + chat("c", "d")}]
    trainer = sft(model, rows, assistant_only_loss=True)
    trainer.train()
    assert len(trainer.train_dataset) == 2
    assert trainer.state.num_input_tokens_seen == sum(map(len, trainer.train_dataset["input_ids"]))


def test_each_set_of_a_dict_has_its_own_loss(model):
    sets = {"seen": ROWS[:2], "old rows": [{"text": "Something else"}]}
    arguments = {"eval_strategy": "steps", "eval_steps": 1, "metric_for_best_model": "old rows_loss"}
    trainer = sft(model, eval_dataset=sets, num_train_epochs=3, load_best_model_at_end=True, **arguments)
    trainer.train()
    best = min(logged(trainer, "eval_old rows_loss"))
    assert len(logged(trainer, "eval_seen_loss")) == trainer.state.max_steps
    assert trainer.state.best_metric == best
    scores = trainer.evaluate()
    assert scores["eval_old rows_loss"] == pytest.approx(best)
    assert trainer.evaluate("seen")["eval_loss"] == scores["eval_seen_loss"]


def test_formatting_func_leaves_rows_of_ids_alone(model):
    trainer = SFTTrainer(model, train_dataset=[{"input_ids": [5, 6]}], formatting_func=lambda row: "other")
    assert trainer.train_dataset["input_ids"] == [[5, 6]]


def test_the_command_knows_the_prompts_that_python_trained(model):
    rows = [{"messages": chat(f"Say {i}", "no")} for i in range(4)]
    sft(model, rows[:3]).train()  # on every token, so the labels do not tell where a prompt ends
    other_answers = [{"prompt": f"Say {i}", "completion": "yes"} for i in range(4)]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in other_answers))
    assert command("evaluate", "run=run", "data=rows.jsonl")["trained_on"] == 3


def test_a_loss_on_trained_prompts_alone_says_so(model):
    trainer = sft(model, [{"messages": chat("Say", "no")}])
    trainer.train()
    with pytest.warns(UserWarning, match="every row was trained on"):
        assert "eval_trained_on_loss" in trainer.evaluate([{"messages": chat("Say", "yes")}])
