"""Holds the tokenizer to `tokenizers`: the same ids, spans and decoded text."""

import itertools
import json
import os
import random
import subprocess
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest
from make_tokenizer_fixtures import (
    FAMILIES,
    FIXTURES,
    MARK,
    Json,
    added,
    build,
    byte_level,
    metaspace,
    replace,
    sequence,
    split,
    template,
    write_folder,
)
from tokenizers import Tokenizer, pre_tokenizers

ROOT = Path(__file__).parents[2]
DRIVER = ROOT / os.environ.get("BURNISH_BUILD", "build") / "tests" / "tools" / "tokenize"
SAMPLES = Path(os.environ.get("BURNISH_SAMPLES", ROOT.parent / "shared" / "samples"))
PUBLISHED = ["smollm2", "mistral-7b-instruct-v0.3", "phi-3.5-mini-instruct"]
TRAINED = ["llama3", "qwen", "nemo", "gemma", "gemma4", "qwen35", "lfm2", "olmo", "phi4mini"]

EVERY_CHARACTER = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
# Planes 4 to 13 are empty, and 15 and 16 are private.
USED_PLANES = [character for character in EVERY_CHARACTER if ord(character) >> 16 in (0, 1, 2, 3, 14)]
# Planes 2 and 3 hold only ideographs, and 14 only tags and selectors.
SCRIPT_PLANES = [character for character in USED_PLANES if ord(character) < 0x20000]
MARKS = [character for character in USED_PLANES if unicodedata.combining(character)]
POOLS: list[Sequence[str]] = [
    [" ", " ", "  ", "\n", "\r\n", "\t", *"\v\f\x1c\x85\xa0\u180e\u2003\u200b\u2028\u3000\ufeff"],
    ["the", "The", "HTTP", " and", "'s", "'S", "'ſ", "'ll", "'RE", "/", "...", "_", MARK, "<0x41>", "Ġ"],
    "0123456789٣½Ⅳ",
    [chr(code) for code in range(0x80)],
    [chr(code) for code in range(0x80, 0x3400)],
    [chr(code) for code in [*range(0x1100, 0x1200), *range(0xAC00, 0xAC40)]],
    "日本語中文😀👩\u200d\ufe0f🇫🇷",
    MARKS,
    USED_PLANES,
]


def sample(relative: str) -> Path:
    if not (SAMPLES / relative).exists():
        pytest.skip(f"no sample {relative}")
    return SAMPLES / relative


def gsm8k() -> list[str]:
    files = sorted(sample("datasets/gsm8k").glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    return [row[key] for row in rows for key in ("question", "answer")]


def random_texts(count: int, extra: Sequence[str]) -> list[str]:
    generator = random.Random(2)

    def text() -> str:
        pools = generator.choices([*POOLS, POOLS[0], extra, extra], k=generator.randint(1, 5))
        return "".join(generator.choice(generator.choice(pools)) for _ in range(generator.randint(0, 40)))

    return [text() for _ in range(count)]


def ask(folder: Path, requests: Sequence[Any]) -> list[Json]:
    """The driver's description of the tokenizer, then its answer to each request."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    run = subprocess.run([DRIVER, folder], input=lines.encode(), capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode()
    return [json.loads(line) for line in run.stdout.splitlines()]


def oracle(folder: Path) -> Tokenizer:
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def assert_same_ids(folder: Path, texts: list[str]) -> None:
    expected = oracle(folder).encode_batch_fast(texts)
    for text, ours, theirs in zip(texts, ask(folder, texts)[1:], expected, strict=True):
        same = ours["ids"] == theirs.ids  # kept from pytest, whose diff of long lists takes minutes
        assert same, f"{text[:300]!a}: {ours['ids'][:100]} != {theirs.ids[:100]}"


def assert_same_on_random_input(folder: Path, count: int) -> None:
    tokenizer = oracle(folder)
    tokens = tokenizer.get_added_tokens_decoder()
    texts = random_texts(count, [token.content for token in tokens.values()])
    assert_same_ids(folder, texts)

    generator = random.Random(3)
    # Low ids are the bytes, from which broken characters arise. The last few ids have no token.
    pools = [range(1100), range(tokenizer.get_vocab_size() + 4), list(tokens)]
    lists = [[generator.choice(generator.choice(pools)) for _ in range(8)] for _ in range(count // 4)]
    lists += [encoding.ids for encoding in tokenizer.encode_batch_fast(texts[: count // 4])]
    for ids, ours in zip(lists, ask(folder, lists)[1:], strict=True):
        assert ours["text"] == tokenizer.decode(ids, skip_special_tokens=False), ids
        assert ours["without_special"] == tokenizer.decode(ids, skip_special_tokens=True), ids


@pytest.fixture(scope="module", params=PUBLISHED + TRAINED)
def folder(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    if request.param in PUBLISHED:
        return sample(f"tokenizers/{request.param}")
    family = FAMILIES[request.param]
    corpus = gsm8k()[:3000] + random_texts(500, ["  "])
    return write_folder(tmp_path_factory.mktemp(request.param), build(family, corpus, 8000), family.config)


def test_gsm8k(folder: Path) -> None:
    assert_same_ids(folder, gsm8k())


def test_random_unicode(folder: Path) -> None:
    assert_same_on_random_input(folder, 10_000)


def test_long_runs(folder: Path) -> None:
    assert_same_ids(
        folder, [unit * (50_000 // len(unit)) + "x" for unit in (" ", "\n ", "a", "A", "7", "the", "日")]
    )


def test_spans(folder: Path) -> None:
    tokenizer = oracle(folder)
    texts = random_texts(2000, [token.content for token in tokenizer.get_added_tokens_decoder().values()])
    # `tokenizers` loses its place after a character that NFC changes or that the model drops.
    dropped = {c for c in EVERY_CHARACTER[:0x80] if not tokenizer.encode(c, add_special_tokens=False).ids}
    texts = [text for text in texts if unicodedata.is_normalized("NFC", text) and dropped.isdisjoint(text)]
    assert len(texts) > 1000
    for text, ours in zip(texts, ask(folder, texts)[1:], strict=True):
        theirs = tokenizer.encode(text)
        starts = [0, *itertools.accumulate(len(character.encode()) for character in text)]
        assert ours["bounds"] == [starts[index] for span in theirs.offsets for index in span], ascii(text)


def test_special_tokens_are_those_of_transformers(folder: Path) -> None:
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    ours = ask(folder, [])[0]
    assert (ours["special_tokens"], ours["size"]) == (theirs.special_tokens_map, len(theirs))


def edited_fixture(name: str, edit: Callable[[Json], object], folder: Path) -> Path:
    tokenizer = json.loads((FIXTURES / name / "tokenizer.json").read_bytes())
    edit(tokenizer)
    return write_folder(folder, tokenizer, {})


def reveal_cuts(tokenizer: Json) -> None:
    """Makes the ids show where the text is cut: any two bytes in one piece merge, and no others."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = list(itertools.product(alphabet, repeat=2))
    vocabulary = {token: id for id, token in enumerate(alphabet + [left + right for left, right in merges])}
    tokenizer.update(
        added_tokens=[], post_processor=None, model={"type": "BPE", "vocab": vocabulary, "merges": merges}
    )


def chunks(items: list[str]) -> list[str]:
    return ["".join(items[start : start + 50]) for start in range(0, len(items), 50)]


CATEGORIES = ["L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S"]


@pytest.mark.parametrize("category", [r"\s", *(rf"\p{{{name}}}" for name in CATEGORIES)])
def test_categories_of_every_character(category: str, tmp_path: Path) -> None:
    remove = {"type": "Replace", "pattern": {"Regex": f"[^{category}]"}, "content": ""}
    folder = edited_fixture("mistral", lambda tokenizer: tokenizer.update(normalizer=remove), tmp_path)
    assert_same_ids(folder, chunks(EVERY_CHARACTER))


def test_digits_among_every_character(tmp_path: Path) -> None:
    def edit(tokenizer: Json) -> None:
        reveal_cuts(tokenizer)
        tokenizer["pre_tokenizer"]["pretokenizers"][1] = byte_level(use_regex=False)

    assert_same_ids(edited_fixture("smollm2", edit, tmp_path), chunks([f"!{c}!1" for c in SCRIPT_PLANES]))


def test_nfc_of_every_character(tmp_path: Path) -> None:
    folder = edited_fixture(
        "mistral", lambda tokenizer: tokenizer.update(normalizer={"type": "NFC"}), tmp_path
    )
    texts = [f"{unicodedata.normalize('NFD', c)} \uac00{c}\u0334a\u0345{c}\u0301" for c in SCRIPT_PLANES]
    assert_same_ids(folder, chunks(texts))


def with_tokens(**flags: bool) -> Callable[[Json], None]:
    def edit(tokenizer: Json) -> None:
        for token in added("<x> <x>y wow e\u0301!", **flags):
            tokenizer["added_tokens"].append({"id": len(oracle_of(tokenizer).get_vocab()), **token})

    return edit


def oracle_of(tokenizer: Json) -> Tokenizer:
    return Tokenizer.from_str(json.dumps(tokenizer))


@pytest.mark.parametrize("name", ["llama2", "mistral", "qwen", "gemma"])
@pytest.mark.parametrize(
    "flags", ["lstrip", "rstrip", "single_word", "normalized", "lstrip rstrip single_word normalized"]
)
def test_added_token_flags(name: str, flags: str, tmp_path: Path) -> None:
    # `tokenizers` fails to skip a special token that the normalizer changes.
    edit = with_tokens(special="normalized" not in flags, **dict.fromkeys(flags.split(), True))
    assert_same_on_random_input(edited_fixture(name, edit, tmp_path), 1000)


@pytest.mark.parametrize(
    "behavior", ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
)
@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("pattern", [{"String": " "}, {"Regex": r"\p{L}|\s+"}, {"Regex": r"\d*"}], ids=str)
def test_split(behavior: str, invert: bool, pattern: Json, tmp_path: Path) -> None:
    def edit(tokenizer: Json) -> None:
        reveal_cuts(tokenizer)
        tokenizer["pre_tokenizer"]["pretokenizers"][0] = split(pattern, behavior, invert)

    assert_same_ids(edited_fixture("llama3", edit, tmp_path), random_texts(500, [" ", "1"]))


DIGIT_RUNS = {"type": "Digits", "individual_digits": False}
VARIANTS: dict[str, tuple[str, Json]] = {
    "prefix space": ("gpt2", {"pre_tokenizer": byte_level(add_prefix_space=True)}),
    "runs of digits": ("gpt2", {"pre_tokenizer": sequence("pretokenizers", DIGIT_RUNS, byte_level())}),
    "no decoder": ("gpt2", {"decoder": None}),
    "deleting normalizer": ("mistral", {"normalizer": replace("\n", "")}),
    "bos and eos": ("llama2", {"post_processor": template({"<s>": 1, "</s>": 2}, ["<s>"], ["</s>"])}),
    **{
        f"metaspace {scheme}": (
            "mistral",
            dict.fromkeys(["pre_tokenizer", "decoder"], metaspace(scheme, split=True)),
        )
        for scheme in ("always", "first", "never")
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_of_components(variant: str, tmp_path: Path) -> None:
    name, components = VARIANTS[variant]
    assert_same_on_random_input(
        edited_fixture(name, lambda tokenizer: tokenizer.update(components), tmp_path), 2000
    )


@pytest.mark.parametrize("options", [{"fuse_unk": True}, {"fuse_unk": False}, {"unk_token": None}], ids=str)
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unknown_characters(options: Json, byte_fallback: bool, tmp_path: Path) -> None:
    def edit(tokenizer: Json) -> None:
        model = tokenizer["model"]
        model.update(options, byte_fallback=byte_fallback)
        model["vocab"]["<gone>"] = model["vocab"].pop("<0xE2>")  # so that byte fallback fails at times

    assert_same_on_random_input(edited_fixture("llama2", edit, tmp_path), 2000)
