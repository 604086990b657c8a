"""What the tests of exports share: tiny models to export, their prompts, and measures of distance."""

import dataclasses
import shutil
import sys

import gguf
import numpy as np
import oracle
import tiny_models
import tokenizers
import torch
import transformers
from make_tokenizer_fixtures import FIXTURES
from program import ROOT, burnish, sample

sys.path.append(str(ROOT / "tests" / "python"))
from harmony import write_harmony_tokenizer

HEAD_DIM = 24
CASES = tiny_models.cases(HEAD_DIM)
# llama.cpp has no biased convolution, no state that is not square, and no Qwen with experts in only some
# layers.
GGUF_CASES = [name for name in CASES if name not in ("lfm2_biases", "qwen3_5_multimodal", "qwen3_moe_sparse")]
PROMPT = torch.tensor([oracle.make_rows(longest=60)[0]["input_ids"]])


def conversation(*turns, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    return messages + [
        {"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(turns)
    ]


QUESTION = conversation("What is 12 + 345?")
DIALOGUE = conversation("Hello  world, it's me", "Hi.\n\nHow are you?", "日本 café 😀", "Yes", "Thank you!")
CONVERSATIONS = [
    QUESTION,
    DIALOGUE,
    *([{"role": "system", "content": "Be brief."}, *c] for c in (QUESTION, DIALOGUE)),
]


def export(output, **settings):
    return burnish("export", {"output": output, **settings})[0]


def logits_of(model, ids=PROMPT):
    with torch.no_grad():
        return model(ids, use_cache=False).logits[0].float()


def distance(a, b):
    return ((a - b).norm() / b.norm()).item()


def rounding_distance(model, a, b):
    """Rounding turns a few tokens to other experts, so with those it is the middle token's."""
    if not oracle.has_experts(model.config):
        return distance(a, b)
    return ((a - b).norm(dim=1) / b.norm(dim=1)).median().item()


def load_whole(folder, **options):
    model, report = oracle.load(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def write_tiny_model(name, folder, head_dim=HEAD_DIM, mlp_width=328, **config):
    """With a vocabulary larger than its tokenizer's, as real models have."""
    case = tiny_models.cases(head_dim)[name]
    sizes = {key: 520 for key in ["vocab_size", *case.config] if key.startswith("vocab_size")}
    if "swiglu_limit" in case.config:
        sizes["swiglu_limit"] = 7.0  # the only one that llama.cpp has
    case = dataclasses.replace(case, config=case.config | sizes | config)
    oracle.write_model(case, folder, head_dim, mlp_width)
    tokenizer, template = case.text
    if tokenizer == "harmony":
        write_harmony_tokenizer(folder)
    else:
        for file in ["tokenizer.json", "tokenizer_config.json"]:
            shutil.copy(FIXTURES / tokenizer / file, folder)
    if template:
        shutil.copy(sample(f"templates/{template}.jinja"), folder / "chat_template.jinja")
    return {"model": folder, "adapter": folder / "start"} | (
        {} if template else {"model.chat_template": "plain"}
    )


class TextOracle:
    """Prompts as training sees them: Transformers renders the template, and `tokenizers` reads the text."""

    def __init__(self, folder):
        self.renderer = transformers.AutoTokenizer.from_pretrained(folder)
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    def prompts(self):
        for messages in CONVERSATIONS:
            if messages[0]["role"] == "system" and "System role not supported" in self.renderer.chat_template:
                continue
            text = self.renderer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            yield messages, text, self.tokenizer.encode(text, add_special_tokens=False).ids


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def assert_quantized_as_well(ours, theirs, exact):
    """Each tensor has the type that llama.cpp gives it, and each type no more error in all."""
    ours, theirs, exact = tensors_of(ours), tensors_of(theirs), tensors_of(exact)
    assert {name: t.tensor_type for name, t in ours.items()} == {
        name: t.tensor_type for name, t in theirs.items()
    }
    errors = {}
    for name, tensor in ours.items():
        values = [gguf.dequantize(t.data, t.tensor_type) for t in (tensor, theirs[name], exact[name])]
        squares = [np.square(candidate - values[2], dtype=np.float64).sum() for candidate in values[:2]]
        errors[tensor.tensor_type.name] = errors.get(tensor.tensor_type.name, 0) + np.array(squares)
    for kind, (our_error, their_error) in errors.items():
        print(kind, "squared error:", our_error, "llama.cpp's:", their_error)
        assert our_error <= 1.01 * their_error, kind
    return set(errors) - {"F32"}
