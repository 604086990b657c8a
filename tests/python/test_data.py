import json
from pathlib import Path

import pandas
import pytest
from burnish import (
    AutoTokenizer,
    InputError,
    SFTTrainer,
    get_chat_template,
    standardize_data_formats,
    train_on_responses_only,
)
from datasets import Dataset, DatasetDict
from tiny import FIXTURES, chat, sft, trained_text

TWO_TURNS = chat("Hi", "Héllo 🙂") + chat("Bye", "See you")


def test_every_container_gives_the_same_tokens(model):
    rows = [{"messages": chat(f"Say {i}", "no")} for i in range(3)]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    dataset = Dataset.from_list(rows)
    dataset.to_parquet("rows.parquet")
    containers = [dataset, dataset.to_pandas(), dataset.to_dict(), dataset.to_iterable_dataset(), iter(rows)]
    for container in [*containers, pandas.DataFrame(rows), "rows.jsonl", Path("rows.parquet")]:
        assert sft(model, container).train_dataset[:] == sft(model, rows).train_dataset[:]


@pytest.mark.parametrize(
    ("row", "arguments", "trained"),
    [
        ({"text": "Hi"}, {}, "Hi<|im_end|>"),
        ({"text": "Hi<|im_end|>"}, {}, "Hi<|im_end|>"),
        ({"body": "Hi", "text": "No"}, {"dataset_text_field": "body"}, "Hi<|im_end|>"),
        (
            {"body": "Hi", "messages": chat("a")},
            {"dataset_text_field": "body"},
            "<|im_start|>user\na<|im_end|>\n",
        ),
        ({"input_ids": [1, 2], "labels": [1, 2], "completion_mask": [0, 0]}, {}, "<|im_start|><|im_end|>"),
        ({"prompt": "Hi", "completion": " you"}, {}, " you<|im_end|>"),
        ({"prompt": "Hi", "completion": " you"}, {"completion_only_loss": False}, "Hi you<|im_end|>"),
        ({"prompt": chat("Hi"), "completion": chat("Hi", "Yo")[1:]}, {}, "Yo<|im_end|>\n"),
        (
            {"messages": chat("a", "b")},
            {},
            "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nb<|im_end|>\n",
        ),
        ({"messages": TWO_TURNS}, {"assistant_only_loss": True}, "Héllo 🙂<|im_end|>See you<|im_end|>"),
        ({"instruction": "Add", "input": "1", "output": "2"}, {}, "2<|im_end|>"),
        (
            {"input_ids": [1, 2, 0, 2], "completion_mask": [0, 1, 1, 1], "attention_mask": [1, 1, 0, 0]},
            {},
            "<|im_end|>",
        ),
    ],
)
def test_trains_what_trl_would(model, row, arguments, trained):
    assert trained_text(sft(model, [row], **arguments)) == trained


@pytest.mark.parametrize(
    "function",
    [
        lambda row: f"{row['a']}={row['b']}",
        lambda row: [f"{row['a']}={row['b']}"],
        lambda rows: [f"{a}={b}" for a, b in zip(rows["a"], rows["b"], strict=True)],
        lambda rows: [f"{rows['a'][i]}={rows['b'][i]}" for i in range(len(rows["a"]))],
    ],
)
def test_formatting_func_takes_a_row_or_a_batch(model, function):
    trainer = SFTTrainer(
        model, train_dataset=[{"a": "one", "b": "1"}, {"a": "two", "b": "222"}], formatting_func=function
    )
    assert [trained_text(trainer, i) for i in range(2)] == ["one=1<|im_end|>", "two=222<|im_end|>"]


@pytest.mark.parametrize(("strategy", "tokens"), [("bfd", 16), ("bfd_split", 25), ("wrapped", 25)])
def test_packing_strategies(model, strategy, tokens):
    rows = [{"input_ids": [7] * length} for length in (19, 4, 2)]
    trainer = sft(model, rows, packing=True, packing_strategy=strategy, max_length=10)
    trainer.train()
    assert trainer.state.num_input_tokens_seen == tokens


@pytest.mark.parametrize(
    ("fixture", "name", "trained"),
    [
        ("gemma", "gemma-3", "Héllo 🙂<end_of_turn>\nSee you<end_of_turn>\n<eos>"),
        ("qwen", "qwen-2.5", "Héllo 🙂<|im_end|>\nSee you<|im_end|>\n<|im_end|>"),
        ("llama3", "llama-3.1", "Héllo 🙂<|eot_id|>See you<|eot_id|>"),
        ("phi3", "phi-3.5", "Héllo 🙂<|end|> See you<|end|><|endoftext|>"),
        ("mistral", "mistral", "Héllo 🙂</s> See you</s>"),
        ("gemma4", "gemma-4", "Héllo 🙂<turn|>\nSee you<turn|>\n<eos>"),
        ("lfm2", "lfm-2.5", "Héllo 🙂<|im_end|>\nSee you<|im_end|>\n<|im_end|>"),
        ("phi4mini", "phi-4", "Héllo 🙂<|end|>See you<|end|><|endoftext|>"),
    ],
)
def test_responses_are_found_from_the_template(model, fixture, name, trained):
    tokenizer = get_chat_template(AutoTokenizer.from_pretrained(FIXTURES / "tokenizers" / fixture), name)
    rows = [{"text": tokenizer.apply_chat_template(TWO_TURNS, tokenize=False)}]
    trainer = train_on_responses_only(SFTTrainer(model, train_dataset=rows, processing_class=tokenizer))
    assert trained_text(trainer) == trained
    assert trainer.train_dataset[0]["input_ids"].count(tokenizer.bos_token_id) <= 1


def rendered_and_masked(model, fixture, template, messages, *parts):
    tokenizer = AutoTokenizer.from_pretrained(FIXTURES / "tokenizers" / fixture, chat_template=template)
    rows = [{"text": tokenizer.apply_chat_template(messages, tokenize=False).removeprefix("<bos>")}]
    return train_on_responses_only(SFTTrainer(model, train_dataset=rows, processing_class=tokenizer), *parts)


TOOL_USE = [
    {"role": "user", "content": "Q"},
    {"role": "assistant", "content": "CALL"},
    {"role": "tool", "content": "R1"},
    {"role": "tool", "content": "R2"},
    {"role": "assistant", "content": "A"},
]
RESULTS_IN_THE_TURN = (
    "<bos>{% for m in messages %}{% if m.role == 'tool' %}<|tool_response>got:{{ m.content }}<tool_response|>"
    "{% else %}{% if loop.first or loop.previtem.role != 'tool' %}{{ '<|turn>' + m.role + '\\n' }}{% endif %}"
    "{{ m.content }}{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}"
    "{{ '<|tool_response>' if loop.last }}"
    "{% elif loop.last or loop.nextitem.role != 'tool' %}<turn|>{% endif %}{% endif %}{% endfor %}"
)
RESULTS_AS_TURNS = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content }}"
    "{{ eos_token if loop.last and m.role == 'assistant' else '<|im_end|>\\n' }}{% endfor %}"
)


def test_results_of_tools_are_no_part_of_a_response(model):
    parts = "<|turn>user\n", "<|turn>assistant\n"
    trainer = rendered_and_masked(model, "gemma4", RESULTS_IN_THE_TURN, TOOL_USE, *parts)
    assert trained_text(trainer) == "CALL<|tool_response>A<turn|><eos>"
    trainer = rendered_and_masked(model, "olmo", RESULTS_AS_TURNS, TOOL_USE * 2)
    assert trained_text(trainer) == "CALL<|im_end|>\nA<|im_end|>\nCALL<|im_end|>\nA<|endoftext|>"


def test_a_header_may_begin_with_the_end_of_the_question(model):
    template = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}{{ eos_token }}"
    trainer = rendered_and_masked(model, "phi4mini", template, TWO_TURNS, "<|user|>", "<|end|><|assistant|>")
    assert trained_text(trainer) == "Héllo 🙂<|end|>See you<|end|><|endoftext|>"


def test_a_conversation_gets_back_the_bos_that_a_notebook_cut_off(model):
    trainer = rendered_and_masked(model, "gemma4", RESULTS_IN_THE_TURN, TWO_TURNS)
    assert trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"]).startswith("<bos><|turn>")


def test_wrong_headers_are_refused(model):
    with pytest.raises(InputError, match="no row has anything after '<model>'"):
        train_on_responses_only(sft(model, [{"messages": TWO_TURNS}]), "<user>", "<model>")


def test_sharegpt_is_standardized_in_any_container():
    rows = [{"conversations": [{"from": "human", "value": "a"}, {"from": "bot", "value": "b"}], "id": 1}]
    expected = [{"conversations": chat("a", "b"), "id": 1}]
    aliases = {"aliases_for_assistant": ["bot"]}
    assert standardize_data_formats(rows, **aliases) == expected
    assert standardize_data_formats(Dataset.from_list(rows), **aliases).to_list() == expected
    assert standardize_data_formats(pandas.DataFrame(rows), **aliases).to_dict("records") == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "train_dataset has no rows"),
        (["text"], r"train_dataset\[0\] is 'text'"),
        ([{"text": "a"}, {"text": None}], r"train_dataset\[1\]: .*expected text, found null"),
        (pandas.DataFrame({"text": ["a", None]}), r"train_dataset\[1\]: .*expected text, found null"),
        ([{"title": "a", "body": "b"}], "columns: title, body.*set dataset_text_field"),
        ([{"messages": [{"role": "user"}]}], 'it has no "content"'),
        ([{"input_ids": [1, 2], "labels": [1]}], "1 label for 2 ids"),
        ([{"input_ids": [1, 600]}], "600 is outside the model's vocabulary"),
        ([{"text": "\ud800"}], r"train_dataset\[0\].*UTF-8"),
        (DatasetDict(train=Dataset.from_list([{"text": "a"}])), "several parts: train"),
        ("missing.jsonl", "missing.jsonl"),
        (3, "Give a Dataset"),
    ],
)
def test_bad_rows_are_named(model, rows, message):
    with pytest.raises(InputError, match=message):
        sft(model, rows).train()


def test_cut_rows_are_counted(model):
    with pytest.warns(match="1 of 2 rows are cut to 4 tokens. max_length=9"):
        trainer = sft(model, [{"input_ids": list(range(9))}, {"input_ids": [1, 2]}], max_seq_length=4)
    assert trainer.train_dataset["input_ids"] == [[0, 1, 2, 3], [1, 2]]
