"""Logits, `compute_metrics`, templates from an example, and model cards, beside their originals."""

import shutil

import burnish
import numpy as np
import peft
import pytest
import servers
import torch
import transformers
import trl
from datasets import Dataset
from huggingface_hub import ModelCard
from program import ROOT

MODELS = ROOT / "tests/fixtures/models"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("family", ["llama", "gemma2", "granite", "gpt_oss", "lfm2", "qwen3_5", "gemma4"])
def test_logits_and_loss_are_transformers(family):
    ids = torch.randint(3, 60, (2, 12), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(12) < torch.tensor([[12], [7]])).long()
    inputs = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    ours = burnish.AutoModelForCausalLM.from_pretrained(MODELS / family, dtype="float32")(**inputs)
    with torch.no_grad():
        theirs = transformers.AutoModelForCausalLM.from_pretrained(MODELS / family, dtype="float32")(**inputs)
    assert ours.loss.item() == pytest.approx(theirs.loss.item(), rel=1e-4)
    # PyTorch's functions take Burnish's tensors.
    found, expected = (torch.log_softmax(one.logits, dim=-1)[mask == 1] for one in (ours, theirs))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def test_compute_metrics_is_given_what_trl_gives_it(tmp_path):
    folder = shutil.copytree(MODELS / "llama", tmp_path / "model")
    shutil.copytree(ROOT / "tests/fixtures/tokenizers/smollm2", folder, dirs_exist_ok=True)
    rows = Dataset.from_list([{"input_ids": list(range(5, 8 + 2 * i))} for i in range(5)])
    given = []
    for package, loader in ((burnish, burnish), (trl, transformers)):
        model = loader.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
        args = package.SFTConfig(
            tmp_path, per_device_eval_batch_size=2, bf16=False, use_cpu=True, loss_type="nll"
        )
        trainer = package.SFTTrainer(
            model,
            args,
            train_dataset=rows,
            eval_dataset=rows,
            compute_metrics=lambda prediction: given.append(prediction) or {"count": 1},
            preprocess_logits_for_metrics=lambda logits, labels: torch.argmax(logits, dim=-1),
        )
        assert trainer.evaluate()["eval_count"] == 1
    ours, theirs = given
    assert (
        np.array_equal(ours.label_ids, theirs.label_ids)
        and ours.predictions.shape == theirs.predictions.shape
    )
    assert np.array_equal(
        ours.predictions[ours.label_ids != -100], theirs.predictions[ours.label_ids != -100]
    )


def test_an_examples_template_holds_in_transformers_and_ollama_and_the_hub_reads_the_card(tmp_path):
    model, tokenizer = burnish.FastLanguageModel.from_pretrained(REAL_MODEL, load_in_4bit=False)
    rows = burnish.to_sharegpt([{"instruction": "One", "output": "Two"}], conversation_extension=2)
    [row] = burnish.apply_chat_template(rows, tokenizer, 'Be "kind".\n\n### Q:\n{INPUT}\n\n### A:\n{OUTPUT}')
    messages = burnish.standardize_sharegpt([row])[0]["conversations"][:3]
    prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    model = burnish.FastLanguageModel.get_peft_model(model)
    model.save_pretrained(tmp_path / "adapter")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "adapter")
    assert theirs.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) == prompt
    card = ModelCard.load(tmp_path / "adapter/README.md")
    assert (
        card.data.base_model == peft.PeftConfig.from_pretrained(tmp_path / "adapter").base_model_name_or_path
    )

    model.save_pretrained_gguf(tmp_path / "gguf", tokenizer)
    with servers.Ollama().serving(tmp_path) as ollama:
        ollama.create("tuned", tmp_path / "gguf/Modelfile")
        reply = ollama.chat("tuned", messages, _debug_render_only=True)
        assert reply["_debug_info"]["rendered_template"] == prompt
