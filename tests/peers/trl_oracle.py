"""Three steps of one of TRL's trainers on rows of ids, and the keys with which the command takes the same."""

import datasets
import oracle
import pytest
import tiny_models
import tokenizers
import transformers
from safetensors.torch import load_file, save_file

ARGUMENTS = {
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "report_to": [],
    "save_strategy": "no",
    "logging_steps": 1,
    "max_steps": oracle.STEPS,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "train_sampling_strategy": "sequential",
    "lr_scheduler_type": "constant",
    "learning_rate": oracle.LEARNING_RATE,
    "adam_epsilon": oracle.EPSILON,
    "weight_decay": oracle.WEIGHT_DECAY,
    "beta": 0.3,
}
EOS = 2
SETTINGS = {
    "data.eval_fraction": 0,
    "data.shuffle": False,
    "scheduler": "constant",
    "optimizer.learning_rate": oracle.LEARNING_RATE,
    "optimizer.epsilon": oracle.EPSILON,
    "optimizer.weight_decay": oracle.WEIGHT_DECAY,
    "training.micro_batch_size": 2,
    "training.gradient_accumulation_steps": 2,
    "training.num_epochs": 2,
    "training.num_batches": oracle.STEPS,
}


def write_student(name, folder, is_fresh):
    oracle.write_model(tiny_models.cases(24)[name], folder, 24, mlp_width=104)
    if is_fresh:
        file = folder / "start/adapter_model.safetensors"
        save_file({key: value * ("lora_B" not in key) for key, value in load_file(file).items()}, file)


def word_tokenizer():
    """Each id is a word to it."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"<{i}>": i for i in range(70)}, "<1>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.add_tokens([f"<{i}>" for i in range(70)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<0>", eos_token=f"<{EOS}>")


def as_words(rows):
    """TRL adds the EOS."""

    def spell(value):
        return "".join(f"<{i}>" for i in value if i != EOS) if isinstance(value, list) else value

    return datasets.Dataset.from_list(
        [{key.removesuffix("_ids"): spell(value) for key, value in row.items()} for row in rows]
    )


def steps_of(trainer):
    trainer.train()
    return [step for step in trainer.state.log_history if "loss" in step]


def assert_same_steps(found, expected, others=("rewards/chosen", "rewards/margins")):
    assert len(found) == len(expected) == oracle.STEPS
    for key in ("loss", "grad_norm", *others):
        tolerance = 1e-4 if key == "loss" else 1e-3
        assert [step[key] for step in found] == pytest.approx(
            [step[key] for step in expected], rel=tolerance, abs=tolerance / 10
        ), key
