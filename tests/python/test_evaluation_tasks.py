"""Classes, fields, the user's own measure, paired tests and their report."""

import json
import math
import sys
from pathlib import Path

import pytest
from tiny import command, python

TRAINED = {
    "cat": "pet",
    "dog": "pet",
    "oak": "tree",
    "elm": "<b>bush</b>",
    "ant": "what?",
    "one": '{"a": 1, "b": {"c": [2], "d": 3}}',
}


def write(name, rows):
    Path(name).write_text(
        "".join(json.dumps({"prompt": prompt, "completion": answer}) + "\n" for prompt, answer in rows)
    )


@pytest.fixture(scope="module")
def run(models, tmp_path_factory):
    """It has learned TRAINED by heart."""
    folder = tmp_path_factory.mktemp("trained")
    write(folder / "rows.jsonl", TRAINED.items())
    words = [
        "training.num_epochs=150",
        "optimizer.learning_rate=1e-2",
        "model.modules_to_save=[lm_head]",
        "data.eval_fraction=0",
    ]
    command(
        "sft",
        f"model={models['llama']}",
        f"data={folder / 'rows.jsonl'}",
        f"output_dir={folder / 'run'}",
        "data.cache_dir=null",
        "threads=1",
        *words,
    )
    return folder / "run"


def evaluate(run, *words):
    return command("evaluate", f"run={run}", "data=test.jsonl", "threads=1", *words)


def test_classification(run):
    write(
        "test.jsonl",
        [("cat", "pet"), ("dog", "tree"), ("oak", "tree"), ("elm", "<b>bush</b>"), ("ant", "pet")],
    )
    found = evaluate(run, "evaluation.task=classification", "output_dir=free")
    assert found["confusion"] == {
        "labels": ["<b>bush</b>", "pet", "tree"],
        "matrix": [[1, 0, 0, 0], [0, 1, 0, 1], [0, 1, 1, 0]],
    }
    assert found["classes"]["tree"] == pytest.approx(
        {"precision": 100, "recall": 50, "f1": 200 / 3, "support": 2}
    )
    assert (found["accuracy"], found["invalid"]) == (60, 1)
    assert found["macro_f1"] == pytest.approx((100 + 50 + 200 / 3) / 3)
    page = Path("free/report.html").read_text()
    assert "what?" in page and "bush" in page and "<b>bush" not in page

    restricted = evaluate(run, "generation.choices=auto", "output_dir=restricted")
    assert (restricted["task"], restricted["invalid"]) == ("classification", 0)
    first = json.loads(Path("restricted/predictions.jsonl").read_text().splitlines()[0])
    assert first["completions"][0]["probabilities"]["pet"] > 0.9


def test_json_match(run):
    write(
        "test.jsonl",
        [
            ("one", '{"b": {"d": 3.0, "c": [2]}, "a": 1}'),
            ("one", '{"a": 1, "b": {"c": [], "d": 3}}'),
            ("cat", '{"a": 1}'),
        ],
    )
    found = evaluate(run, "evaluation.task=json_match")
    assert (found["correct"], found["valid_json"]) == (1, 2)
    assert {name: (own["correct"], own["total"]) for name, own in found["fields"].items()} == {
        "a": (2, 3),
        "b.c": (1, 2),
        "b.d": (2, 2),
    }
    write("test.jsonl", [("one", "{a")])
    result = python(
        "-m", "burnish", "evaluate", f"run={run}", "data=test.jsonl", "evaluation.task=json_match"
    )
    assert "row 1" in result.stderr and "is not JSON" in result.stderr


def test_the_users_program_is_a_measure(run):
    write("test.jsonl", [("cat", "pet"), ("oak", "no")])
    Path("size.py").write_text(
        "import json, sys\nfor line in sys.stdin:\n"
        "    print([len(text) for text in json.loads(line)['completions']], flush=True)\n"
    )
    rewards = f"evaluation.rewards=[{{name: size, command: ['{sys.executable}', size.py]}}]"
    alone = evaluate(run, rewards)
    assert (alone["task"], alone["accuracy"], alone["rewards"]["size"]["mean"]) == ("rewards", None, 3.5)
    beside = evaluate(run, rewards, "evaluation.task=exact_match")
    assert (beside["accuracy"], beside["rewards"]) == (50, alone["rewards"])


def test_two_runs_are_paired_row_by_row(run):
    write("test.jsonl", [*list(TRAINED.items()) * 2, ("cat", "tree")])
    evaluate(run, "step=0", "evaluation.task=exact_match", "output_dir=outputs/before")
    found = evaluate(
        run,
        "evaluation.task=exact_match",
        "evaluation.compare_with=outputs/before",
        "output_dir=outputs/after",
    )
    paired = found["paired"]["accuracy"]
    assert (paired["rows"], paired["better"], paired["worse"], paired["verdict"]) == (13, 12, 0, "better")
    assert (paired["p_value"], paired["difference"]) == pytest.approx((2 * math.pow(0.5, 12), 1200 / 13))
    same = evaluate(run, "evaluation.task=exact_match", f"evaluation.compare_with={run}")["paired"][
        "accuracy"
    ]
    assert (same["p_value"], same["verdict"]) == (1, "unclear")

    for folders in (["outputs/before", "outputs/after"], [run]):
        command("report", *folders, "output=page.html")
        assert "Row by row" in Path("page.html").read_text()
    result = python(
        "-m", "burnish", "evaluate", f"run={run}", "data=test.jsonl", "evaluation.compare_with=outputs/before"
    )
    assert "is of the task exact_match, and this is loss" in result.stderr
