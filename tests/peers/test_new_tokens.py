"""The real model learns to end its answers with a new token, and every program stops there."""

import servers
import torch
import transformers
from peft import AutoPeftModelForCausalLM
from program import burnish

PROMPT = "At 6pm on Wednesday, Clara wants a table for eight."
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{{ '<|done|>' if m.role == 'assistant' else '<|im_end|>' }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def test_a_new_end_of_turn_stops_burnish_peft_and_llama_cpp(tmp_path):
    (tmp_path / "done.jinja").write_text(TEMPLATE)
    run = tmp_path / "run"
    settings = {"model.new_tokens": '["<|done|>"]', "model.chat_template": tmp_path / "done.jinja"}
    [result] = burnish("sft", settings | {"output_dir": run, "optimizer.embedding_learning_rate": 2e-3})
    assert result["after"]["exact_match"] >= 90
    [ours] = burnish("generate", {"run": run, "prompt": f'"{PROMPT}"', "generation.temperature": 0})
    assert ours["completion"].endswith("}")

    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "adapter")
    messages = [{"role": "user", "content": PROMPT}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    model = AutoPeftModelForCausalLM.from_pretrained(run / "adapter", dtype=torch.float32)
    ids = model.generate(**prompt, max_new_tokens=80, do_sample=False, eos_token_id=tokenizer.eos_token_id)
    assert tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :]) == ours["completion"] + "<|done|>"

    burnish("export", {"run": run, "format": "gguf", "output": tmp_path / "tuned.gguf"})
    with servers.LlamaServer().serving(tmp_path / "tuned.gguf") as llama:
        reply = llama.ask("v1/chat/completions", messages=messages, temperature=0, max_tokens=80)["choices"][
            0
        ]
    assert (reply["message"]["content"], reply["finish_reason"]) == (ours["completion"], "stop")
