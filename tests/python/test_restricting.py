"""Choices, schemas and log-probabilities, in the command and in Python."""

import json
import math
from pathlib import Path

import jsonschema
import pytest
from burnish import FastLanguageModel, InputError, SamplingParams, StructuredOutputsParams
from tiny import chat, command, python


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def listed(items, **more):
    return {"type": "array", "items": items, "minItems": 1, "maxItems": 3} | more


SHORT = {"type": "string", "maxLength": 6}
FORMATS = ["date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"]
SCHEMAS = [
    record(name=SHORT, age={"type": "integer"}, alive={"type": "boolean"}),
    record(text={"type": "string"}),
    record(**{'a "é"\n😀': {"const": {"b": [1, None]}}, "": {"type": "null"}}),
    record(label={"type": "string", "enum": ["a", "ab", "ü\\", 1]}, either={"type": ["integer", "null"]}),
    listed({"type": "number"}),
    listed({"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 1e-3}),
    listed({"type": "integer", "minimum": -17, "maximum": 1203, "multipleOf": 7}),
    listed({"type": "number", "minimum": 99.5, "maximum": 101, "multipleOf": 0.25}),
    listed({"type": "integer", "exclusiveMinimum": 9007199254740993, "maximum": 9007199254741002.0}),
    listed(listed({"type": "boolean"}, minItems=0), minItems=2, maxItems=2),
    {"type": "array", "items": {"enum": [1, 12, 1.5]}, "minItems": 3},
    record(code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3,5}(?:\.[^a-z\s])?$"}),
    record(word={"type": "string", "pattern": '^a|["\\\\]$', "minLength": 2, "maxLength": 4}),
    record(greek={"type": "string", "pattern": "^[\u03b1-\u03c9\t]+$", "maxLength": 3}),
    record(**{name: {"type": "string", "format": name} for name in FORMATS[:4]}),
    record(**{name: {"type": "string", "format": name} for name in FORMATS[6:]}),
    record(**{name: {"type": "string", "format": name, "maxLength": 20} for name in FORMATS[4:6]}),
    {
        "anyOf": [
            record(kind={"const": "a"}, x={"type": "boolean"}),
            record(kind={"const": "b"}),
            {"type": "null"},
        ]
    },
    record(next={"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/leaf"}]}) | {"$defs": {"leaf": {"enum": [0]}}},
    {
        "type": "object",
        "properties": {"a": SHORT, "b": {"type": "null"}, "c": {"enum": [1]}},
        "required": ["b"],
    },
]


def answers(model, *words):
    Path("answers.jsonl").unlink(missing_ok=True)
    command("generate", f"model={model}", "prompt=Hello", "output=answers.jsonl", "threads=1", *words)
    return [json.loads(line) for line in Path("answers.jsonl").read_text().split("\n")[:-1]]


def has_two_spaces_between_tokens(text):
    spaced = json.dumps(json.loads(text))
    return text.count(" ") > spaced.count(" ")


@pytest.mark.parametrize("index", range(len(SCHEMAS)))
def test_a_random_models_answers_all_validate(models, index):
    family = ["llama", "gemma4", "qwen3_moe", "phi_4bit"][index % 4]
    words = ["generation.temperature=1.5", "generation.top_k=0", "generation.max_generation_steps=250"]
    found = answers(
        models[family],
        f"generation.json_schema={json.dumps(SCHEMAS[index])}",
        "generation.num_samples=50",
        *words,
    )
    whole = [answer["completion"] for answer in found if answer["finish_reason"] == "stop"]
    validator = jsonschema.Draft202012Validator(
        SCHEMAS[index], format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
    )
    for text in whole:
        validator.validate(json.loads(text))
        assert not has_two_spaces_between_tokens(text)
    assert len(whole) > 5
    for answer in found:
        assert answer["finish_reason"] == "stop" or len(answer["completion_ids"]) == 250


@pytest.mark.parametrize("family", ["llama", "mistral", "lfm2", "qwen3_moe"])
def test_a_choices_probability_is_that_of_training_on_it(models, family):
    """With its opening and its stop token. Any other stop token would add to it, so there is only that."""
    choices = ["card", "card lost", "été"]
    Path("rows.jsonl").write_text(
        "".join(json.dumps({"messages": chat("Hello", one)}) + "\n" for one in choices)
    )
    command("evaluate", f"model={models[family]}", "data=rows.jsonl", "output_dir=scored")
    rows = [json.loads(line) for line in Path("scored/predictions.jsonl").read_text().splitlines()]
    sums = [-row["loss"] * row["trained_tokens"] for row in rows]
    shown = python("-m", "burnish", "inspect", f"model={models[family]}", "data=rows.jsonl", "--json").stdout
    stop = [label for label in json.loads(shown.splitlines()[0])["labels"] if label != -100][-1]
    Path("choices.txt").write_bytes("\r\n".join(choices).encode("utf-16"))
    [answer] = answers(models[family], "generation.choices=choices.txt", f"generation.eos_tokens=[{stop}]")
    found = [math.log(answer["probabilities"][one]) for one in choices]
    assert [one - found[0] for one in found] == pytest.approx([one - sums[0] for one in sums], abs=1e-3)
    assert answer["completion"] == choices[sums.index(max(sums))]


@pytest.mark.parametrize("name", ["labels.JSON", "labels.txt"])
def test_a_file_of_choices_may_be_a_json_list(models, name):
    Path(name).write_text('["a", "b"]')
    [answer] = answers(models["llama"], f"generation.choices={name}")
    assert list(answer["probabilities"]) == ["a", "b"]


def test_sampled_choices_follow_their_probabilities(models):
    found = answers(
        models["llama"],
        "generation.choices=[a,b,c]",
        "generation.temperature=1",
        "generation.num_samples=600",
    )
    for choice, probability in found[0]["probabilities"].items():
        assert sum(answer["completion"] == choice for answer in found) / 600 == pytest.approx(
            probability, abs=0.06
        )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["generation.choices=yes"], "a list, as in [yes,no]"),
        (["generation.choices=labels.csv"], "may have a header"),
        (["generation.choices=[a,a]"], '"a" is there twice'),
        (["generation.choices=[a]", "generation.json_schema={}"], "cannot both hold"),
        (
            ['generation.json_schema={"properties": {"a": {"not": {}}}}'],
            'at #/properties/a: the keyword "not"',
        ),
        (["generation.json_schema=missing.json"], "missing.json"),
        (["generation.logprobs=21"], "generation.logprobs"),
    ],
)
def test_bad_keys_are_refused(models, words, message):
    result = python("-m", "burnish", "generate", f"model={models['llama']}", "prompt=Hi", *words)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_in_python(models):
    model, tokenizer = FastLanguageModel.from_pretrained(models["llama"], load_in_4bit=False, threads=1)
    inputs = tokenizer.apply_chat_template(
        chat("Hello"), add_generation_prompt=True, return_dict=True, return_tensors="np"
    )
    [expected] = answers(models["llama"], "generation.choices=[yes,no]", "generation.logprobs=2")
    found = model.generate(**inputs, choices=["yes", "no"], logprobs=2, return_dict_in_generate=True)
    assert found.probabilities[0] == pytest.approx(expected["probabilities"], rel=0.05)
    assert [token["id"] for token in found.logprobs[0]] == expected["completion_ids"]
    ids = model.generate(**inputs, json_schema=record(a={"enum": ["${b}"]}), max_new_tokens=50)[0]
    assert json.loads(tokenizer.decode(ids[len(inputs["input_ids"][0]) :])) == {"a": "${b}"}
    params = SamplingParams(logprobs=1, structured_outputs=StructuredOutputsParams(choice=["yes", "no"]))
    output = model.fast_generate("Hello", params)[0].outputs[0]
    assert output.text in output.probabilities
    assert all(id in scores for id, scores in zip(output.token_ids, output.logprobs, strict=True))
    with pytest.raises(InputError, match="oneOf"):
        model.generate(**inputs, json_schema={"oneOf": []})
