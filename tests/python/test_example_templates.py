"""Unsloth's `to_sharegpt` and `apply_chat_template`."""

from pathlib import Path

import pandas as pd
import pytest
from burnish import AutoTokenizer, InputError, apply_chat_template, standardize_sharegpt, to_sharegpt
from datasets import Dataset
from tiny import chat, sft

TABLE = [
    {"ask": "Add", "about": "{1} and 2", "age": 0, "output": 3},
    {"ask": "Greet", "about": None, "age": 4, "output": "Hi"},
    {"ask": "Wait", "about": "", "age": 5, "output": "No"},
]
TWO_EXCHANGES = [*chat("a", "b"), *chat("c", "d")]
ALPACA = "Do the tasks.\n\n### Task:\n{INPUT}\n\n### Answer:\n{OUTPUT}"


def questions(rows):
    return [row["conversations"][0]["value"] for row in rows]


def test_columns_are_merged_and_empty_ones_leave_their_part_out():
    rows = to_sharegpt(TABLE, "{ask}[[: {about}]][[ [{age:02}]]] {{x}}")
    assert questions(rows) == ["Add: {1} and 2 [00] {x}", "Greet [04] {x}", "Wait [05] {x}"]
    assert rows[0] == {
        "conversations": [{"from": "human", "value": questions(rows)[0]}, {"from": "gpt", "value": "3"}]
    }
    frame = to_sharegpt(pd.DataFrame(TABLE), merged_column_name="ask", remove_unused_columns=False)
    assert list(frame.columns) == [*TABLE[0], "conversations"]


def test_a_longer_conversation_has_whole_exchanges_of_other_rows():
    dataset = Dataset.from_list([{"instruction": f"q{i}", "output": f"a{i}"} for i in range(20)])
    longer = to_sharegpt(dataset, conversation_extension=3)
    turns = [[turn["value"] for turn in row["conversations"]] for row in longer]
    assert longer.column_names == ["conversations"] and questions(longer) == list(dataset["instruction"])
    assert all(own[1::2] == [question.replace("q", "a") for question in own[::2]] for own in turns)
    assert (
        sorted(own[4] for own in turns) == sorted(questions(longer))
        and len({*map(tuple, zip(*turns, strict=True))}) == 6
    )
    assert list(to_sharegpt(dataset, conversation_extension=3)) == list(longer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"merged_prompt": "{asc}"}, "column 'asc', and the rows have 'ask'"),
        ({"merged_prompt": "{ask}[[more]]"}, "no {column}"),
        ({"merged_prompt": "{ask"}, "brace twice"),
        (
            {"merged_prompt": "{ask}", "output_column_name": "about"},
            r"dataset\[1\] has no question, or no answer",
        ),
    ],
)
def test_a_wrong_merge_is_named(options, message):
    with pytest.raises(InputError, match=message):
        to_sharegpt(TABLE, **options)


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        (
            ALPACA,
            "<s>Do the tasks.\n\n### Task:\na\n\n### Answer:\nb</s>\n\n### Task:\nc\n\n### Answer:\nd</s>",
        ),
        ("{SYSTEM}\nUSER: {INPUT}\nBOT: {OUTPUT}", "<s>Be brief\nUSER: a\nBOT: b</s>\nUSER: c\nBOT: d</s>"),
        (
            "<s><S>{SYSTEM}</s>\n<U>{INPUT}</s>\n<A>{OUTPUT}</s>",
            "<s><S>Be brief</s>\n<U>a</s>\n<A>b</s>\n<U>c</s>\n<A>d</s>",
        ),
        ("<U>{INPUT}</s>\n<A>{OUTPUT}</s>\n", "<s><U>Be brief\n\na</s>\n<A>b</s>\n<U>c</s>\n<A>d</s>\n"),
        (
            "[I] <<{SYSTEM}>> {INPUT} [/I] {OUTPUT}</s>[I] {INPUT} [/I] {OUTPUT}</s>",
            "<s>[I] <<Be brief>> a [/I] b</s>[I] c [/I] d</s>",
        ),
        (
            '{SYSTEM}{{ 1 }}"\\{% x %}{INPUT}}}é{OUTPUT}',
            '<s>Be brief{{ 1 }}"\\{% x %}a}}éb</s>{{ 1 }}"\\{% x %}c}}éd</s>',
        ),
    ],
)
def test_an_example_of_one_or_two_exchanges_gives_any_number(models, example, expected):
    tokenizer = AutoTokenizer.from_pretrained(models["mistral"])
    system = None if example == ALPACA else "Be brief"
    [row] = apply_chat_template([{"conversations": TWO_EXCHANGES}], tokenizer, example, system)
    assert row["text"] == expected
    prompt = tokenizer.apply_chat_template(TWO_EXCHANGES[:3], tokenize=False, add_generation_prompt=True)
    assert expected.removeprefix(prompt).strip() == "d</s>"
    own = tokenizer.apply_chat_template(
        [{"role": "system", "content": "Mine"}, *TWO_EXCHANGES], tokenize=False
    )
    assert own == expected.replace(system or "Do the tasks.", "Mine")


@pytest.mark.parametrize(
    "example", ["{{ messages }}", "{OUTPUT} {INPUT}", "{INPUT}{OUTPUT}", "{INPUT} {OUTPUT} {SYSTEM}"]
)
def test_a_wrong_example_leaves_the_tokenizer_as_it_was(tokenizer, example):
    before = tokenizer.chat_template
    with pytest.raises(InputError, match="chat_template must have"):
        apply_chat_template([{"conversations": TWO_EXCHANGES}], tokenizer, example)
    assert tokenizer.chat_template == before


def test_the_template_reaches_ollamas_modelfile(model, tokenizer):
    rows = apply_chat_template(standardize_sharegpt(to_sharegpt(TABLE, "{ask}")), tokenizer, ALPACA)
    sft(model, rows).train()
    model.save_pretrained_gguf("gguf", tokenizer, quantization_method="f16")
    modelfile = tokenizer._ollama_modelfile
    assert modelfile == Path("gguf/Modelfile").read_text()
    assert all(
        part in modelfile for part in ("Do the tasks.", "### Task:", "### Answer:", 'stop "<|im_end|>"')
    )
