"""Writes tests/fixtures/tokenizers: each family's pipeline around a small vocabulary.

The vocabularies are trained on generated text. Beside each lies cases.jsonl, what `tokenizers` makes of some
texts and ids, which the C++ tests replay without Python.
"""

import json
import random
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

FIXTURES = Path(__file__).parents[1] / "fixtures" / "tokenizers"
FIXTURE_SIZE = 512
MARK = "▁"

SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
LLAMA3_PATTERN = WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN_PATTERN = WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
NEMO_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_PATTERN = NEMO_PATTERN.replace("]+|", f"]+{SUFFIX}|", 1).replace(
    r"]*|\p{N}|", rf"]*{SUFFIX}|\p{{N}}{{1,3}}|", 1
)
QWEN35_PATTERN = QWEN_PATTERN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")


def added(contents: str, **flags: bool) -> list[Json]:
    """Added tokens, from their texts with spaces between them."""
    defaults = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return [{"content": content, **defaults, **flags} for content in contents.split(" ")]


def sequence(key: str, *parts: Json) -> Json:
    return {"type": "Sequence", key: list(parts)}


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def byte_level(use_regex: bool = True, add_prefix_space: bool = False) -> Json:
    flags = {"add_prefix_space": add_prefix_space, "trim_offsets": False, "use_regex": use_regex}
    return {"type": "ByteLevel", **flags}


def split_bytes(regex: str, behavior: str = "Isolated") -> Json:
    """Files converted from tiktoken remove what does not match."""
    words = split({"Regex": regex}, behavior, invert=behavior == "Removed")
    return sequence("pretokenizers", words, byte_level(use_regex=False))


def metaspace(prepend_scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": prepend_scheme, "split": split}


def template(vocabulary: dict[str, int], before: list[str], after: Iterable[str] = ()) -> Json:
    def items(tokens: Iterable[str]) -> list[Json]:
        return [{"SpecialToken": {"id": token, "type_id": 0}} for token in tokens]

    single = [*items(before), {"Sequence": {"id": "A", "type_id": 0}}, *items(after)]
    tokens = {
        token: {"id": token, "ids": [vocabulary[token]], "tokens": [token]} for token in [*before, *after]
    }
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": tokens}


@dataclass(frozen=True)
class Family:
    config: Json
    first_tokens: list[Json] = field(default_factory=list)  # added tokens that open the model's vocabulary
    last_tokens: list[Json] = field(default_factory=list)  # and those that come after it
    normalizer: Json | None = None
    pre_tokenizer: Json | None = None
    decoder: Json = field(default_factory=byte_level)
    byte_fallback: bool = False
    splits_lines: bool = False  # no token joins a line feed to other text
    ignore_merges: bool = False
    adds_bos: bool = False
    joined_merges: bool = False  # "a b" in place of ["a", "b"]


def roles(tokenizer_class: str, **tokens: str | None) -> Json:
    return {"tokenizer_class": tokenizer_class, **{f"{role}_token": token for role, token in tokens.items()}}


MARKS_TO_TEXT = [replace(MARK, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
LLAMA2_DECODER = sequence(
    "decoders", *MARKS_TO_TEXT, {"type": "Strip", "content": " ", "start": 1, "stop": 0}
)
LLAMA2_NORMALIZER = sequence("normalizers", {"type": "Prepend", "prepend": MARK}, replace(" ", MARK))
MISTRAL_TOKENS = added(
    "<unk> <s> </s> [INST] [/INST] [TOOL_CALLS] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] "
    "[TOOL_RESULTS] [/TOOL_RESULTS]"
)
QWEN_TOKENS = added("<|endoftext|> <|im_start|> <|im_end|>") + added(
    "<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>", special=False
)

FAMILIES = {
    "gpt2": Family(
        roles("GPT2Tokenizer"),
        last_tokens=added("<|endoftext|>", normalized=True),
        pre_tokenizer=byte_level(),
        joined_merges=True,
    ),
    "smollm2": Family(
        roles("GPT2Tokenizer", bos="<|im_start|>", eos="<|im_end|>", pad="<|im_end|>", unk="<|endoftext|>"),
        first_tokens=added("<|endoftext|> <|im_start|> <|im_end|>"),
        pre_tokenizer=sequence("pretokenizers", {"type": "Digits", "individual_digits": True}, byte_level()),
        joined_merges=True,
    ),
    "llama3": Family(
        roles("PreTrainedTokenizerFast", bos="<|begin_of_text|>", eos="<|eot_id|>"),
        last_tokens=added(
            "<|begin_of_text|> <|end_of_text|> <|finetune_right_pad_id|> <|start_header_id|> "
            "<|end_header_id|> <|eom_id|> <|eot_id|> <|python_tag|>"
        ),
        pre_tokenizer=split_bytes(LLAMA3_PATTERN),
        ignore_merges=True,
        adds_bos=True,
    ),
    "qwen": Family(
        roles("Qwen2Tokenizer", bos=None, eos="<|im_end|>", pad="<|endoftext|>", unk=None),
        last_tokens=QWEN_TOKENS,
        normalizer={"type": "NFC"},
        pre_tokenizer=split_bytes(QWEN_PATTERN),
    ),
    "nemo": Family(
        roles("PreTrainedTokenizerFast", bos="<s>", eos="</s>", unk="<unk>"),
        first_tokens=MISTRAL_TOKENS,
        pre_tokenizer=split_bytes(NEMO_PATTERN),
        ignore_merges=True,
        adds_bos=True,
    ),
    "llama2": Family(
        roles("LlamaTokenizer", bos="<s>", eos="</s>", unk="<unk>"),
        first_tokens=added("<unk> <s> </s>"),
        normalizer=LLAMA2_NORMALIZER,
        decoder=LLAMA2_DECODER,
        byte_fallback=True,
        adds_bos=True,
        joined_merges=True,
    ),
    "mistral": Family(
        roles("LlamaTokenizer", bos="<s>", eos="</s>", unk="<unk>"),
        first_tokens=MISTRAL_TOKENS,
        pre_tokenizer=metaspace("first", split=False),
        decoder=LLAMA2_DECODER,
        byte_fallback=True,
        adds_bos=True,
    ),
    "phi3": Family(
        roles("LlamaTokenizer", bos="<s>", eos="<|endoftext|>", pad="<|endoftext|>", unk="<unk>"),
        first_tokens=added("<unk> <s>") + added("</s>", rstrip=True, special=False),
        last_tokens=added("<|endoftext|>") + added("<|assistant|> <|system|> <|end|> <|user|>", rstrip=True),
        normalizer=LLAMA2_NORMALIZER,
        decoder=LLAMA2_DECODER,
        byte_fallback=True,
        joined_merges=True,
    ),
    "gemma": Family(
        roles("GemmaTokenizer", bos="<bos>", eos="<eos>", pad="<pad>", unk="<unk>"),
        first_tokens=added("<pad> <eos> <bos> <unk> <mask> <start_of_turn> <end_of_turn>")
        + added(f"\n \n\n \n\n\n {MARK * 2} {MARK * 3} <b> </b>", special=False),
        normalizer=replace(" ", MARK),
        pre_tokenizer=split({"String": " "}, "MergedWithPrevious"),
        decoder=sequence("decoders", *MARKS_TO_TEXT),
        byte_fallback=True,
        adds_bos=True,
    ),
    "gemma4": Family(
        roles("GemmaTokenizer", bos="<bos>", eos="<eos>", pad="<pad>", unk="<unk>", eot="<turn|>"),
        first_tokens=added(
            "<pad> <eos> <bos> <unk> <mask> <|tool> <tool|> <|tool_call> <tool_call|> <|tool_response> "
            '<tool_response|> <|"|> <|think|> <|channel> <channel|> <|turn> <turn|>'
        ),
        normalizer=replace(" ", MARK),
        pre_tokenizer=split({"String": " "}, "MergedWithPrevious"),
        decoder=sequence("decoders", *MARKS_TO_TEXT),
        byte_fallback=True,
        splits_lines=True,
    ),
    "qwen35": Family(
        roles("Qwen3_5Tokenizer", bos=None, eos="<|im_end|>", pad="<|endoftext|>", unk=None),
        last_tokens=QWEN_TOKENS,
        normalizer={"type": "NFC"},
        pre_tokenizer=split_bytes(QWEN35_PATTERN),
    ),
    "lfm2": Family(
        roles("PreTrainedTokenizerFast", bos="<|startoftext|>", eos="<|im_end|>", pad="<|pad|>"),
        first_tokens=added(
            "<|pad|> <|startoftext|> <|endoftext|> <|im_start|> <|im_end|> <|tool_list_start|> "
            "<|tool_list_end|> <|tool_call_start|> <|tool_call_end|> "
            "<|tool_response_start|> <|tool_response_end|>"
        ),
        pre_tokenizer=split_bytes(LLAMA3_PATTERN),
        adds_bos=True,
    ),
    "olmo": Family(
        roles("PreTrainedTokenizerFast", bos="<|endoftext|>", eos="<|endoftext|>", pad="<|pad|>"),
        last_tokens=added("<|endoftext|> <|im_start|> <|im_end|> <|pad|>"),
        pre_tokenizer=split_bytes(LLAMA3_PATTERN, "Removed"),
    ),
    "phi4mini": Family(
        roles("PreTrainedTokenizerFast", bos="<|endoftext|>", eos="<|endoftext|>", pad="<|endoftext|>"),
        last_tokens=added("<|endoftext|>")
        + added("<|assistant|> <|end|> <|user|> <|system|>", rstrip=True)
        + added("<|tool|> <|/tool|> <|tool_call|> <|/tool_call|>", rstrip=True, special=False),
        pre_tokenizer=split_bytes(O200K_PATTERN, "Removed"),
    ),
    "ministral": Family(
        roles("PreTrainedTokenizerFast", bos="<s>", eos="</s>", pad="<pad>", unk="<unk>"),
        first_tokens=MISTRAL_TOKENS + added("<pad> [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [ARGS] [THINK] [/THINK]"),
        pre_tokenizer=split_bytes(NEMO_PATTERN),
        ignore_merges=True,
        adds_bos=True,
    ),
}


def train(family: Family, corpus: list[str], size: int) -> tuple[list[str], list[list[str]]]:
    """At most `size` tokens in order of id, and their merges."""
    tokenizer = Tokenizer(models.BPE())
    reserved = [token["content"] for token in family.first_tokens]
    if family.byte_fallback:
        tokenizer.pre_tokenizer = pre_tokenizers.Split(MARK, "merged_with_next")
        corpus = [text.replace(" ", MARK) for text in corpus]
        if family.splits_lines:
            corpus = [piece for text in corpus for piece in re.findall("\n+|[^\n]+", text)]
        reserved += [f"<0x{byte:02X}>" for byte in range(256)]
        alphabet = []
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=reserved, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), model["merges"]


def build(family: Family, corpus: list[str], size: int) -> Json:
    """The content of a tokenizer.json with at most `size` tokens."""
    tokens, merges = train(family, corpus, size - len(family.last_tokens))
    if family.ignore_merges:
        del merges[-len(merges) // 10 :]  # leaves words that only ignore_merges can reach
    ids = {token: id for id, token in enumerate(tokens + [token["content"] for token in family.last_tokens])}
    processors = [] if family.byte_fallback else [byte_level()]
    if family.adds_bos:
        processors.append(template(ids, [family.config["bos_token"]]))
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[token["content"]], **token} for token in family.first_tokens + family.last_tokens
        ],
        "normalizer": family.normalizer,
        "pre_tokenizer": family.pre_tokenizer,
        "post_processor": processors[0] if len(processors) == 1 else sequence("processors", *processors),
        "decoder": family.decoder,
        "model": {
            "type": "BPE",
            "unk_token": "<unk>" if family.byte_fallback else None,
            "fuse_unk": family.byte_fallback,
            "byte_fallback": family.byte_fallback,
            "ignore_merges": family.ignore_merges,
            "vocab": {token: ids[token] for token in tokens},
            "merges": [" ".join(merge) for merge in merges] if family.joined_merges else merges,
        },
    }


def write_folder(folder: Path, tokenizer: Json, config: Json) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False) + "\n", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    return folder


WORDS_TO_LEARN = """
the the the a a of to and and in is it you that for on with are this what how many much has have
user assistant system model answer question hello world please thank yes no name number time day
one two three four five cat dog red green blue think write read table order it's don't we'll The
What How You I Hello 0 1 2 3 4 5 6 7 8 9 10 12 25 100 2024 + = quiz jump café 日本 😀
"""


def generated_corpus() -> list[str]:
    words = WORDS_TO_LEARN.split()
    endings = [".", ".", "?", "!", ",", ":", ".\n", ".\n\n", "    ", ' {"name": "x"}']
    generator = random.Random(0)
    return [
        " ".join(generator.choices(words, k=generator.randint(3, 12))) + generator.choice(endings)
        for _ in range(3000)
    ]


TEXTS = [
    "",
    " ",
    "Hello world",
    " the question, and the answer.",
    "It's 12345 + 6.50 = WE'LL see; don'T ½ ٣٤",
    "a  b   c\n\n\n\nd \t\r\n e    ",
    "HTTPServer camelCase path/to//\nfile",
    "日本語 café 😀👩‍👩‍👧 한국어",
    "cafe\u0301 \u1112\u1161\u11ab a\u0301\u0323 \u212b \u0344 \uac00\u11a7",
    "a\u180e b\u0085c\u00a0 \u2028\u3000d\x00\x1c\x7f",
    "x\U00010d4ay \U0001e4f0\U0001e4f1 \ua7cb's a\u0301\u1df9",
    f"{MARK}marked{MARK * 4}text <0x41> Ġ",
]


def cases(folder: Path) -> list[Json]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    specials = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    texts = [
        *TEXTS,
        "".join(specials),
        " a \n".join(specials) + "  the",
        f"the{specials[-1]}the{specials[0][:-1]}",
    ]
    result: list[Json] = [{"text": text, "ids": tokenizer.encode(text).ids} for text in texts]
    generator = random.Random(1)
    result += [{"ids": generator.choices(range(FIXTURE_SIZE + 8), k=12)} for _ in range(8)]
    for case in result:
        case["decoded"] = tokenizer.decode(case["ids"], skip_special_tokens=False)
        case["without_special"] = tokenizer.decode(case["ids"], skip_special_tokens=True)
    return result


def main() -> None:
    corpus = generated_corpus()
    for name, family in FAMILIES.items():
        folder = write_folder(FIXTURES / name, build(family, corpus, FIXTURE_SIZE), family.config)
        (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases(folder)))


if __name__ == "__main__":
    main()
