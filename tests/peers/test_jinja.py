"""Holds the Jinja interpreter to Jinja2, as Transformers sets it up.

Run as a script, this fills in the expected text of each case in tests/fixtures/jinja/cases.json.
"""

import importlib.util
import itertools
import json
import os
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
import pytest
from transformers.utils import chat_template_utils

ROOT = Path(__file__).resolve().parents[2]
DRIVER = Path(os.environ.get("BURNISH_BUILD", ROOT / "build")) / "tests/tools/render"
SAMPLES = Path(os.environ.get("BURNISH_SAMPLES", ROOT.parent / "shared/samples"))
CASES = ROOT / "tests/fixtures/jinja/cases.json"
NOW = datetime(2024, 7, 6, 15, 4, 5)

Json = dict[str, Any]


def turn(role: str, content: Any, **rest: Any) -> Json:
    return {"role": role, "content": content, **rest}


def tool(name: str, properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": f'Runs <{name}> & says "done".', "parameters": parameters},
    }


def tool_call(number: int, name: str, arguments: Any) -> Json:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


TOOLS = [
    tool(
        "weather",
        {
            "city": {"type": "string", "description": "Zürich's name, say"},
            "unit": {"type": "string", "enum": ["°C", "°F"], "description": " Scale ", "default": "°C"},
        },
    ),
    tool(
        "plot",
        {
            "points": {"type": "array", "items": {"type": "number"}, "description": "Heights"},
            "style": {"type": "object", "properties": {"bold": {"type": "boolean"}}, "description": "Look"},
            "limit": {"type": "integer", "nullable": True, "maximum": 1e20, "description": "Most"},
        },
    ),
]
WEATHER = tool_call(1, "weather", {"city": "東京", "unit": None})
PLOT = tool_call(2, "plot", {"points": [1, 2.5, 1e-07], "style": {"bold": True}})
CONVERSATIONS = [
    [turn("user", "Hello")],
    [turn("user", " Héllo 😀\n"), turn("assistant", "\u3000Hi <b>'you'</b>\n\n")],
    [
        turn("user", "2+2?"),
        turn("assistant", "<think>\nAdd.\n</think>\n\n4"),
        turn("user", "And 3+3?"),
        turn("assistant", "6", reasoning_content="Add again."),
    ],
    [
        turn("user", "Weather?"),
        turn("assistant", "", tool_calls=[WEATHER]),
        turn("tool", '{"sky": "clear"}', name="weather", tool_call_id=WEATHER["id"]),
        turn("assistant", "Clear."),
    ],
    [
        turn("user", "Both, please."),
        {"role": "assistant", "tool_calls": [WEATHER, PLOT]},
        turn("tool", "22", name="weather", tool_call_id=WEATHER["id"]),
        turn("tool", "drawn", name="plot", tool_call_id=PLOT["id"]),
    ],
    [turn("user", "Go."), turn("assistant", None, tool_calls=[tool_call(3, "weather", '{"city": "Oslo"}')])],
    [turn("user", [{"type": "text", "text": " Look "}, {"type": "image"}]), turn("assistant", "A cat.")],
    [turn("user", "One"), turn("user", "Two")],
]


def chat_variables() -> list[Json]:
    """Each conversation, with and without a system turn, tools and a generation prompt."""
    choices = itertools.product(
        CONVERSATIONS, [[], [turn("system", "Be brief. ")]], [None, TOOLS], [False, True]
    )
    constants = {"documents": None, "bos_token": "<s>", "eos_token": "</s>"}
    return [
        {"messages": system + turns, "tools": tools, "add_generation_prompt": prompt, **constants}
        for turns, system, tools, prompt in choices
    ]


def render_with_jinja2(source: str, variables: Json) -> Json:
    """The driver's answer as Jinja2 would give it, without the wording of an error."""
    try:
        template = chat_template_utils._compile_jinja_template(source)
        with template.environment.activate_tracker(pieces := [], ranges := []):
            for piece in template.generate(**variables, strftime_now=NOW.strftime):
                pieces.append(piece)
    except Exception as error:
        return {"raised": type(error) is jinja2.TemplateError}
    text = "".join(pieces)
    return {"text": text, "generated": [[len(text[:end].encode()) for end in pair] for pair in ranges]}


def render_with_burnish(source: str, variable_sets: list[Json]) -> list[Json]:
    request = json.dumps({"template": source, "variable_sets": variable_sets, "now": int(NOW.timestamp())})
    output = subprocess.run([DRIVER], input=request.encode(), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def assert_same_renderings(path: Path) -> int:
    """Returns how many conversations the template accepted."""
    source = path.read_bytes().decode()
    variable_sets = chat_variables()
    answers = render_with_burnish(source, variable_sets)
    for variables, answer in zip(variable_sets, answers, strict=True):
        error = answer.pop("error", None)
        assert answer == render_with_jinja2(source, variables), (error, variables)
    return sum("text" in answer for answer in answers)


def trl_templates() -> list[Path]:
    trl = importlib.util.find_spec("trl")
    return sorted(Path(trl.origin).parent.glob("chat_templates/*.jinja")) if trl and trl.origin else []


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("**/templates/*.jinja")), ids=lambda path: path.stem)
def test_sample_template(path: Path) -> None:
    assert assert_same_renderings(path) >= len(CONVERSATIONS)


@pytest.mark.parametrize("path", trl_templates(), ids=lambda path: path.stem)
def test_template_shipped_with_trl(path: Path) -> None:
    assert assert_same_renderings(path) > 0


def completed_cases() -> str:
    """The table with Jinja2's text for each case, or null where Jinja2 fails; a case to a line."""
    table = json.loads(CASES.read_text(encoding="utf-8"))
    parts = ['"variables": ' + json.dumps(variables := table.pop("variables"), ensure_ascii=False)]
    for topic, cases in table.items():
        rows = [[source, render_with_jinja2(source, variables).get("text")] for source, *_ in cases]
        lines = ",\n".join("  " + json.dumps(row, ensure_ascii=False) for row in rows)
        parts.append(f'"{topic}": [\n{lines}\n]')
    return "{\n" + ",\n".join(parts) + "\n}\n"


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_committed_cases_are_what_jinja2_gives() -> None:
    assert CASES.read_text(encoding="utf-8") == completed_cases()


if __name__ == "__main__":
    CASES.write_text(completed_cases(), encoding="utf-8")
