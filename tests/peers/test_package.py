"""One script, with its imports from TRL and Transformers or from Burnish, on the real model."""

import json
import subprocess
import sys

import burnish
import pytest
import transformers
from program import sample

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Transformers' AutoTokenizer leaves out this model's splitting of digits; the plain class reads the file.
THEIR_IMPORTS = """
from peft import PeftModel
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast as AutoTokenizer
from trl import SFTConfig, SFTTrainer
"""
OUR_IMPORTS = "from burnish import AutoModelForCausalLM, AutoTokenizer, PeftModel, SFTConfig, SFTTrainer"
SCRIPT = """
import json, sys
from datasets import Dataset

name, rows, more = sys.argv[1], json.load(open("rows.json")), json.loads(sys.argv[2])
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
model = PeftModel.from_pretrained(model, "start", is_trainable=True)
args = SFTConfig(
    output_dir="run", per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=8,
    learning_rate=1e-3, warmup_steps=2, weight_decay=0.01, train_sampling_strategy="sequential",
    logging_steps=1, eval_strategy="steps", eval_steps=8, per_device_eval_batch_size=4, max_length=96,
    bf16=False, use_cpu=True, gradient_checkpointing=False, report_to="none", **more,
)
trainer = SFTTrainer(
    model=model, args=args, processing_class=AutoTokenizer.from_pretrained(name),
    train_dataset=Dataset.from_list(rows[:32]), eval_dataset=Dataset.from_list(rows[32:36]),
)
trainer.train()
json.dump(trainer.state.log_history, open("history.json", "w"))
"""
FORMS = {
    "text": lambda question, answer: {"text": f"{question}\n{answer}"},
    "exchange": lambda question, answer: {
        "prompt": [{"role": "user", "content": question}],
        "completion": [{"role": "assistant", "content": answer}],
    },
}


def history(imports, folder, more):
    words = [sys.executable, "-c", imports + SCRIPT, REAL_MODEL, json.dumps(more)]
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads((folder / "history.json").read_text())


@pytest.mark.parametrize(("form", "more"), [("text", {}), ("exchange", {"lr_scheduler_type": "cosine"})])
def test_one_script_gives_trls_curves(form, more, tmp_path):
    alpaca = json.loads(sample("datasets/alpaca/instruction-data.json").read_text())
    rows = [FORMS[form](f"{row['instruction']} {row['input']}", row["output"]) for row in alpaca[:36]]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    model, _ = burnish.FastLanguageModel.from_pretrained(REAL_MODEL, load_in_4bit=False)
    burnish.FastLanguageModel.get_peft_model(model).save_pretrained(tmp_path / "start")

    ours, theirs = (history(imports, tmp_path, more) for imports in (OUR_IMPORTS, THEIR_IMPORTS))
    for name in ("loss", "grad_norm", "learning_rate", "num_tokens", "eval_loss", "train_loss"):
        curves = [[entry[name] for entry in one if name in entry] for one in (ours, theirs)]
        print(name, "differs by at most", max(abs(a / b - 1) for a, b in zip(*curves, strict=True) if b))
        assert curves[0] == pytest.approx(curves[1], rel=1e-3)


def test_transformers_own_callbacks_work(tmp_path, capsys):
    model, _ = burnish.FastLanguageModel.from_pretrained(REAL_MODEL)
    args = burnish.SFTConfig(
        tmp_path,
        learning_rate=1e-12,
        max_steps=20,
        per_device_train_batch_size=1,
        eval_strategy="steps",
        logging_steps=1,
        metric_for_best_model="loss",
        load_best_model_at_end=True,
    )
    trainer = burnish.SFTTrainer(
        burnish.FastLanguageModel.get_peft_model(model),
        args,
        train_dataset=[{"text": "One, two."}],
        eval_dataset=[{"text": "Three."}],
        callbacks=[transformers.EarlyStoppingCallback(2, 0.01), transformers.PrinterCallback],
    )
    assert trainer.train().global_step == 3
    assert "'eval_loss'" in capsys.readouterr().out
