"""What to use in place of the names that Unsloth, TRL, Transformers, PEFT, vLLM and PyTorch have."""

import difflib
import dis
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NoReturn

# The first pattern that matches a name holds.
ALTERNATIVES = {
    "Trainer Seq2SeqTrainer": (
        "The trainers are those of TRL. SFTTrainer also takes rows of input_ids and labels"
    ),
    "Seq2SeqTrainingArguments": "Only decoder models are trained. Use SFTConfig",
    "PPO* RLOO* OnlineDPO* NashMD* XPO* AutoModelForCausalLMWithValueHead": (
        "The only way to learn from rewards is GRPO. Use GRPOTrainer and GRPOConfig"
    ),
    "RewardTrainer RewardConfig PRM*": (
        "Reward models are not trained. DPOTrainer learns from the same pairs, and GRPOTrainer from functions"
    ),
    "CPO* SimPO*": "Use ORPOTrainer, which needs no reference either, or `burnish dpo dpo.loss_type=simpo`",
    "BCO*": "Use KTOTrainer, which learns from the same rows",
    "GKD* GOLD* MiniLLM*": "Use DistillationTrainer and DistillationConfig",
    "*Whisper* Csm* *Speech* *Audio* Wav2Vec*": "Audio models are not supported. Use Unsloth for those",
    "*SentenceTransformer*": "Embedding models are not supported. Use Unsloth for those",
    "*ForSequenceClassification *ForTokenClassification *ForMaskedLM *ForSeq2SeqLM *ForQuestionAnswering": (
        "Only models that generate text are loaded. To classify, train on each label as the answer, and use "
        "generate(choices=...)"
    ),
    "AutoModel PreTrainedModel PeftModelForCausalLM *ForCausalLM": (
        "Every family loads by AutoModelForCausalLM or FastLanguageModel, as a Model"
    ),
    "*Tokenizer *TokenizerFast *TokenizerBase": "Every tokenizer loads by AutoTokenizer, as a Tokenizer",
    "DataCollatorForCompletionOnlyLM": (
        "No collator is called. Use train_on_responses_only, or rows of prompt and completion"
    ),
    "DataCollator* default_data_collator": (
        "Batches are made in C++, and never padded. Leave the collator out"
    ),
    "pipeline LLM": "Load with FastLanguageModel, and call model.generate or model.fast_generate",
    "LogitsProcessor* GuidedDecodingParams": (
        "Python cannot change the logits while generating. Give generate choices or json_schema, or use "
        "StructuredOutputsParams"
    ),
    "LoRARequest": "Use model.load_lora(FOLDER), which gives one",
    "PeftConfig": "An adapter's folder loads whole by FastLanguageModel. model.peft_config has its settings",
    "LoftQConfig AdaLoraConfig IA3Config Prefix*Config Prompt*Config VeraConfig": (
        "The adapters are LoRA and DoRA. Use LoraConfig"
    ),
    "GPTQConfig AwqConfig Mxfp4Config TorchAoConfig *Fp8Config *FP8Config": (
        "The only quantization to ask for is NF4. Give load_in_4bit=True"
    ),
    "get_*schedule*": "The trainer makes the schedule. Set lr_scheduler_type and warmup_steps",
    "setup_chat_format clone_chat_template": "Use get_chat_template, or set tokenizer.chat_template",
    "CHAT_TEMPLATES": "get_chat_template takes a family's name, and lists the names if it knows none such",
    "unsloth_train": "Gradient accumulation needs no mending here. Call trainer.train()",
    "SyntheticDataKit": "There is no kit for making data. examples/make_data.py makes rows with generate",
    "Benchmarker": "Written code is not benchmarked. Use timeit, under execute_with_time_limit",
    "launch_openenv": (
        "Environments are not launched. Start its server yourself, and call it in a reward function"
    ),
    "*Callback": "The only ready callbacks stop early, or log to W&B or MLflow. Subclass TrainerCallback",
    "argmax softmax log_softmax topk gather": "It is a method of the tensor, as in logits.softmax(dim=-1)",
    "tensor cat stack zeros ones arange where nn optim": (
        "Burnish is not PyTorch. Its tensors are NumPy arrays, so use NumPy, or import torch beside it"
    ),
}


def explain_missing(module: str, name: str, own: Iterable[str]) -> NoReturn:
    """For a module's `__getattr__`."""
    advices = (
        advice
        for patterns, advice in ALTERNATIVES.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns.split())
    )
    nearest = difflib.get_close_matches(name, [one for one in own if not one.startswith("_")], 1, 0.75)
    usual = f"Did you mean {nearest[0]}?" if nearest else "docs/reference/python.md lists what it has"
    message = f"{module} has no {name}. {next(advices, usual)}"
    # `from ... import` would put its own words in place of an AttributeError's, and `hasattr` needs one.
    caller = sys._getframe(2)
    if dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM":
        raise ImportError(message, name=module)
    raise AttributeError(message)
