"""Writes each fuzzer's first inputs into FOLDER/NAME. Usage: seeds.py FOLDER"""

import base64
import gzip
import json
import random
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

TESTS = Path(__file__).parents[1]
FIXTURES = TESTS / "fixtures"

sys.path.append(str(TESTS / "properties"))
from random_tables import parquet_bytes, random_table  # noqa: E402


def as_people_save(text: str) -> Iterator[bytes]:
    yield from (text.encode(encoding) for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
    yield gzip.compress(text.replace("\n", "\r\n").encode(), mtime=0)


def channels() -> Iterator[bytes]:
    start, analysis = "<|start|>assistant", "<|channel|>analysis<|message|>"
    final = f"<|end|>{start}<|channel|>final<|message|>"
    for answer in [
        f"{analysis}Think{final}Answer<|end|><|start|>user<|message|>More",
        ' to=functions.f<|channel|>commentary json<|message|>{"a": [1]}',
        f"<|channel|>commentary<|message|>Wait<|end|>{start}<|channel|>commentary to=f <|message|>{{}}",
    ]:
        yield "\0".join([start, analysis, final, "to=functions.", answer]).encode()


def csv() -> Iterator[bytes]:
    table = 'prompt,completion,\n"Caf\xe9, or ""tea""?","One\ntwo",\n,,\n007, "7",\n'
    for title in ["", "Export,\n\n", "sep=,\n"]:
        for separator in ",;\t":
            yield from as_people_save((title + table).replace(",", separator))


def image() -> Iterator[bytes]:
    for file in sorted((FIXTURES / "images").iterdir()):
        content = file.read_bytes()
        if file.suffix != ".ppm":
            yield from (content, content[max(0, content.find(b"Exif\0")) :][:64])
    yield b"data:image/png;base64," + base64.b64encode((FIXTURES / "images/bits.png").read_bytes())


def json_rows() -> Iterator[bytes]:
    rows = [
        {"text": 'Caf\xe9 "}\\'},
        {"messages": [{"role": "user", "content": None}], "ids": [1, -2.5e3, True]},
    ]
    yield from as_people_save(json.dumps([*rows, "text"], indent=1, ensure_ascii=False))
    yield from as_people_save("".join(json.dumps(row) + "\n" for row in rows))


def parquet() -> Iterator[bytes]:
    for seed in range(200):
        generator = random.Random(seed)
        content = parquet_bytes(
            generator, random_table(generator, most_rows=12, most_columns=2), store_schema=False
        )
        if len(content) < 4096:
            yield content


def jinja() -> Iterator[bytes]:
    for cases in json.loads((FIXTURES / "jinja/cases.json").read_text()).values():
        if isinstance(cases, list):
            yield from ((case if isinstance(case, str) else case[0]).encode() for case in cases)


def overrides() -> Iterator[bytes]:
    configs = [
        "",
        "seed: 3e-6\nmodel: {rank: '${seed}'}\n",
        "defaults:\n  - override model: large\n  - _self_\n",
    ]
    configs += ["a: &x [1, {b: ~}]\nc: *x\nd: |\n  text\n<<: {e: 0x1f}\n"]
    arguments = [
        "model=large|model.name=a/b",
        "+experiment=quick|model=org/name",
        "++a.b=[1,[x,'y z'],{k:v}]|~seed",
        'prompt="Hello, world"|training.sizes.1.0=1_000',
        "+a=${training.${b}}|+b=steps|+c=${oc.env:NO_SUCH_NAME,0}|+d=\\${now:%H}",
        "+model@other=small|training={steps:-.5e3}|~model.rank=16",
    ]
    for config in configs:
        yield from (f"{config}\0{line.replace('|', chr(0))}".encode() for line in arguments)


def safetensors() -> Iterator[bytes]:
    """Each module of the fixtures as a file of its own, so that a mutation is likely to meet the header."""
    for name in ["llama", "nf4_plain", "nf4_nested", "qwen3_fp8"]:
        content = (FIXTURES / "models" / name / "model.safetensors").read_bytes()
        start = 8 + struct.unpack_from("<Q", content)[0]
        tensors = json.loads(content[8:start])
        for module in ["model.norm.", "model.layers.0.self_attn.k_proj."]:
            header, data = {"__metadata__": {"format": "pt"}}, b""
            for key in [key for key in tensors if key.startswith(module)]:
                begin, end = tensors[key]["data_offsets"]
                header[key] = tensors[key] | {"data_offsets": [len(data), len(data) + end - begin]}
                data += content[start + begin : start + end]
            text = json.dumps(header).encode()
            yield struct.pack("<Q", len(text)) + text + data


def tokenizer() -> Iterator[bytes]:
    """The fixtures with few merges and only the tokens that these need, for the same reason."""
    for folder in sorted((FIXTURES / "tokenizers").iterdir()):
        whole = json.loads((folder / "tokenizer.json").read_text())
        model = whole["model"]
        model["merges"] = model["merges"][:8]
        pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
        needed = {token for pair in pairs for token in [*pair, "".join(pair)]} | {model.get("unk_token")}
        model["vocab"] = {token: index for token, index in model["vocab"].items() if token in needed}
        text = "the  theme 12 é😀\n" + whole["added_tokens"][-1]["content"]
        config = (folder / "tokenizer_config.json").read_text()
        for content in [json.dumps(whole, ensure_ascii=False), (folder / "tokenizer.json").read_text()]:
            yield f"{text}\0{config}\0{content}".encode()


SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "string", "pattern": r"^(x|[a-f\d]{2,3})+\.?$", "maxLength": 9},
        "b": {"type": ["number", "null"], "minimum": -1.5, "exclusiveMaximum": 20, "multipleOf": 0.5},
        "c": {"type": "array", "items": {"$ref": "#/$defs/c"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["b"],
    "additionalProperties": False,
    "$defs": {"c": {"anyOf": [{"enum": ["é", 1]}, {"$ref": "#"}, {"type": "string", "format": "ipv4"}]}},
}


def schema() -> Iterator[bytes]:
    for one in [SCHEMA, *SCHEMA["properties"].values(), {}]:
        yield json.dumps(one).encode()


def request() -> Iterator[bytes]:
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "1"},
    ]
    tool = {"type": "function", "function": {"name": "f", "strict": True, "parameters": {}}}
    sampling = {
        "n": 2,
        "seed": -1,
        "temperature": 0.5,
        "stop": ["a"],
        "logit_bias": {"1": -100},
        "stream": True,
    }
    for body in [
        {"messages": messages, "tools": [tool], "tool_choice": tool, "logprobs": True, "top_logprobs": 2},
        {"messages": messages[:1], "response_format": {"type": "json_schema", "json_schema": {"schema": {}}}},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
        {"prompt": ["a", [1, 2]], "echo": True, "choices": ["a"], "stream_options": {"include_usage": True}},
    ]:
        yield json.dumps(body | sampling).encode()


def tool_calls() -> Iterator[bytes]:
    """In the words of the conversation from which a syntax is learned."""
    name, pairs = "f7310007", {"k7310010": "v7310011", "k7310012": "v7310013"}
    tagged = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in pairs.items())
    bare = ",".join(f'{key}:<|"|>{value}<|"|>' for key, value in pairs.items())
    for call in [
        f"<tool_call>\n{json.dumps({'name': name, 'arguments': pairs})}\n</tool_call>",
        json.dumps({"name": name, "parameters": pairs}),
        f"[TOOL_CALLS]{name}[ARGS]{json.dumps(pairs)}",
        f"<|tool_call_start|>[{name}({', '.join(f'{key}={value!r}' for key, value in pairs.items())})]",
        f"<tool_call>\n<function={name}>\n{tagged}</function>\n</tool_call>",
        f"<|tool_call>call:{name}{{{bare}}}<tool_call|>",
    ]:
        yield f"{call}\0Text {call} {call}".encode()


def main(root: str) -> None:
    for seeds in [
        channels,
        csv,
        image,
        jinja,
        json_rows,
        overrides,
        parquet,
        request,
        safetensors,
        schema,
        tokenizer,
        tool_calls,
    ]:
        folder = Path(root, seeds.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(seeds()):
            (folder / f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    main(*sys.argv[1:])
