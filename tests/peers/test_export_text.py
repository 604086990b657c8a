"""Each newer family's tokenizer and template, on a tiny Llama, in llama.cpp and Ollama."""

import shutil

import burnish as package
import oracle
import pytest
import servers
import tiny_models
from burnish.encoding import RowEncoder
from burnish.keys import Keys
from exports import TextOracle, conversation, export
from make_tokenizer_fixtures import FIXTURES, TEXTS
from program import sample

FAMILIES = {
    "gemma-4-E2B-it": "gemma4",
    "google-gemma-4-31B-it": "gemma4",
    "LFM2": "lfm2",
    "LFM2.5-1.2B-Instruct": "lfm2",
    "Olmo-3-7B-Instruct": "olmo",
    "Olmo-3-7B-Think": "olmo",
    "Phi-4-mini-instruct": "phi4mini",
    "Qwen3.5-nothink": "qwen35",
    "Qwen3.6": "qwen35",
    "mistralai-Ministral-3-14B-Reasoning-2512": "ministral",
}
PARAMETERS = {"type": "object", "properties": {"port": {"type": "string", "description": "Where"}}}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tides", "parameters": PARAMETERS}}]
CALL = {"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": {"port": "Brest"}}}
TOOL_USE = [
    {"role": "user", "content": "When?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "14:05", "tool_call_id": CALL["id"]},
]


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request, tmp_path_factory):
    """A model whose template is as training on tool use would save it, and its GGUF."""
    folder = tmp_path_factory.mktemp(FAMILIES[request.param])
    shutil.copytree(FIXTURES / FAMILIES[request.param], folder, dirs_exist_ok=True)
    shutil.copy(sample(f"next/templates/{request.param}.jinja"), folder / "chat_template.jinja")
    tokenizer = package.AutoTokenizer.from_pretrained(folder)
    encoder = RowEncoder(tokenizer, Keys("the test", {"data.max_length": 2**20}))
    list(encoder.encode([{"messages": TOOL_USE[:2], "tools": TOOLS}], "rows"))
    encoder.keep_template_as_trained()
    tokenizer.save_pretrained(folder)
    config = {"vocab_size": 520, "max_position_embeddings": 2048, "eos_token_id": tokenizer.eos_token_id}
    oracle.write_model(tiny_models.Case("llama", config), folder, 8, 32)
    export(folder / "model.gguf", model=folder, format="gguf")
    return folder


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with servers.Ollama().serving(tmp_path_factory.mktemp("ollama")) as server:
        yield server


def test_llama_cpp_gives_the_ids_of_training(folder):
    text = TextOracle(folder)
    with servers.LlamaServer().serving(folder / "model.gguf") as llama:
        for messages, _, ids in text.prompts():
            assert llama.chat_ids(messages) == ids
        for content in TEXTS[2:8]:
            prompt = text.renderer.apply_chat_template(conversation(content.strip()), tokenize=False)
            assert llama.ids(prompt) == text.tokenizer.encode(prompt, add_special_tokens=False).ids, content
        prompt = text.renderer.apply_chat_template(
            TOOL_USE, TOOLS, add_generation_prompt=True, tokenize=False
        )
        ids = llama.chat_ids(TOOL_USE, tools=TOOLS)
        assert text.tokenizer.decode(ids, skip_special_tokens=False) == prompt


def test_ollama_writes_conversations_as_training_did(folder, ollama):
    if folder.name.startswith(("gemma4", "qwen35")):
        pytest.skip("Ollama has this tokenizer only for its own architecture")
    ollama.create("tuned", folder / "Modelfile")
    text = TextOracle(folder)
    for messages, prompt, ids in text.prompts():
        rendered = ollama.chat("tuned", messages, _debug_render_only=True)["_debug_info"]["rendered_template"]
        assert prompt in (rendered, f"{text.renderer.bos_token}{rendered}")
        assert ollama.chat("tuned", messages, options={"num_predict": 1})["prompt_eval_count"] == len(ids)
    ollama.ask("api/generate", model="tuned", keep_alive=0)
