"""Arguments that are refused, and what must never crash or hang the interpreter."""

import gc
import re
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import burnish
import pytest
from burnish import (
    DPOTrainer,
    FastLanguageModel,
    GRPOConfig,
    InputError,
    SFTConfig,
    SFTTrainer,
    TrainerCallback,
    UnsupportedError,
)
from tiny import ROWS, python, sft

START = """
import os, signal, sys, threading, time
from burnish import *
model, tokenizer = FastLanguageModel.from_pretrained(sys.argv[1], threads=2)
model = FastLanguageModel.get_peft_model(model)
def endless():
    args = SFTConfig("run", max_steps=10**6, logging_steps=1)
    return SFTTrainer(model, args, train_dataset=[{"text": "a b c"}])
"""


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda model: SFTConfig(dataloader_drop_last=True), "dataloader_drop_last=True"),
        (lambda model: setattr(SFTConfig(), "label_smoothing_factor", 0.1), "label_smoothing_factor"),
        (lambda model: GRPOConfig(top_entropy_quantile=0.2), "top_entropy_quantile"),
        (lambda model: sft(model, optim="lion_8bit").train(), "optim='lion_8bit'"),
        (lambda model: sft(model, lr_scheduler_type="polynomial").train(), "lr_scheduler_type"),
        (lambda model: sft(model, report_to="comet_ml"), "report_to='comet_ml'.*callback's on_log"),
        (lambda model: SFTTrainer(model, data_collator=len), "data_collator"),
        (lambda model: DPOTrainer(model, compute_metrics=len), "compute_metrics=.*Only SFTTrainer"),
        (lambda model: model.load_adapter("x", adapter_name="other"), "adapter_name='other'"),
        (lambda model: sft(model, eos_token="<nope>"), "eos_token='<nope>'"),
        (lambda model: SFTTrainer(model, completion_only_loss=True, formatting_func=str), "completion_only"),
        (lambda model: type("Mine", (SFTTrainer,), {"compute_loss": len}), "Mine.compute_loss"),
        (lambda model: model.merge_and_unload().unload(), "merges only when the model is saved"),
        (lambda model: FastLanguageModel.get_peft_model(model, layers_to_transform=0), "layers_to_transform"),
        (lambda model: FastLanguageModel.get_peft_model(model, bias="all"), "bias='all'"),
        (lambda model: model.save_pretrained_gguf("x", quantization_method="q2_k"), "q2_k"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(model, attempt, message):
    with pytest.raises(UnsupportedError, match=message):
        attempt(model)


def test_a_misspelling_is_answered():
    with pytest.raises(TypeError, match=r"no argument 'learning_rat'\. Did you mean 'learning_rate'"):
        SFTConfig(learning_rat=1)
    with pytest.raises(TypeError, match="no argument 'full_finetuning'"):  # only FastLanguageModel has it
        burnish.AutoModelForCausalLM.from_pretrained("any", full_finetuning=True)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("from burnish import PPOTrainer", "burnish has no PPOTrainer. .*Use GRPOTrainer"),
        ("from burnish import SFTTrainer, LlamaForCausalLM", "loads by AutoModelForCausalLM"),
        ("from burnish import WhisperProcessor", "Audio models are not supported"),
        ("from burnish import SFTTrainr", "Did you mean SFTTrainer"),
        ("from burnish import Xylophone", "docs/reference/python.md lists"),
        ("from burnish.chat_templates import CHAT_TEMPLATES", "get_chat_template takes"),
    ],
)
def test_a_missing_import_says_what_to_use(statement, message):
    with pytest.raises(ImportError, match=message):
        exec(statement)


def test_a_missing_name_is_still_no_attribute():
    assert not hasattr(burnish, "PPOTrainer")
    with pytest.raises(AttributeError, match="method of the tensor"):
        burnish.softmax  # noqa: B018


def test_an_adapter_that_does_not_fit_or_load_leaves_the_model_whole(model):
    before = model.generate([[5, 6]]).tolist()
    with pytest.raises(InputError, match="nowhere"):
        model.load_adapter("nowhere")
    assert model.has_adapter
    with pytest.raises(InputError, match="score"):
        FastLanguageModel.get_peft_model(model.unload(), target_modules=["score"])
    assert model.generate([[5, 6]]).tolist() == before
    with pytest.raises(burnish.ResourceError, match="memory_limit is"):
        FastLanguageModel.from_pretrained(model.name_or_path, memory_limit="1MiB")


def test_a_callback_cannot_change_the_model_under_the_run(model):
    class Meddler(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            for attempt in (model.unload, sft(model, output_dir="inner").train):
                with pytest.raises(InputError, match="in the middle of a job"):
                    attempt()
            with pytest.raises(InputError, match="another run is writing"):
                sft(model).train()

    assert sft(model, callbacks=[Meddler()]).train().global_step == 6


def test_threads_take_turns(model):
    expected, results = model.generate([[5, 6]]).tolist(), []
    threads = [
        threading.Thread(target=lambda: results.append(model.generate([[5, 6]]).tolist())) for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [expected] * 8


def test_threads_that_borrow_an_adapter_leave_the_models_own(model):
    model.save_lora("untrained")
    sft(model).train()
    expected, results = model.generate([[5, 6]]).tolist(), []

    def ask(request):
        for _ in range(5):
            model.fast_generate("Hi", lora_request=request)
            results.append(model.generate([[5, 6]]).tolist())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(ask, [model.load_lora("untrained")] * 2 + [None]))
    assert results == [expected] * 15


def test_a_callback_may_wait_for_a_thread_that_uses_the_model(model):
    class Saver(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            model.tokenizer.padding_side = "left"
            with ThreadPoolExecutor(1) as pool:
                pool.submit(model.save_pretrained, "saved").result(60)

    sft(model, callbacks=[Saver()], max_steps=1).train()
    assert burnish.AutoTokenizer.from_pretrained("saved").padding_side == "left"


def test_other_threads_run_while_it_computes(model):
    interval, seen, inside = sys.getswitchinterval(), [], threading.Event()

    def watch():
        inside.wait()
        seen.append(is_generating)

    sys.setswitchinterval(1000)  # so the watcher runs only if the GIL is given up
    try:
        thread = threading.Thread(target=watch)
        thread.start()
        core, is_generating = model.core, True
        model.core = types.SimpleNamespace(
            generate=lambda *arguments: inside.set() or core.generate(*arguments)
        )
        model.generate([[5]], max_new_tokens=2000, eos_token_id=[])
        is_generating = False
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True]


def test_deleting_a_model_returns_its_memory(models):
    model, _ = FastLanguageModel.from_pretrained(models["llama"])
    FastLanguageModel.get_peft_model(model, r=16384)
    trainer = sft(model, ROWS[:1])
    trainer.train()
    held, size, reference = model.get_memory_footprint(), burnish.cuda.memory_reserved(), weakref.ref(model)
    gc.disable()
    try:
        del model, trainer
        assert reference() is None and size - burnish.cuda.memory_reserved() > 0.9 * held > 50e6
    finally:
        gc.enable()


def test_ctrl_c_saves_and_the_model_goes_on(models):
    code = """
trainer = endless()
def interrupt():
    while trainer.state.global_step < 3:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    trainer.train()
except KeyboardInterrupt:
    print(len(trainer.folder.metrics()), model.generate([[5]], max_new_tokens=1).shape)
"""
    steps, _, shape = python("-c", START + code, models["llama"]).stdout.partition(" ")
    assert shape == "(1, 2)\n" and Path(f"run/checkpoint-{steps}/state.json").exists()


def test_exit_waits_for_a_daemon_thread(models):
    code = """
trainer = endless()
threading.Thread(target=trainer.train, daemon=True).start()
while trainer.state.global_step < 2:
    time.sleep(0.01)
"""
    result = python("-c", START + code, models["llama"])
    assert result.returncode == 0 and Path("run/adapter").exists(), result.stderr


def test_exit_ends_a_daemon_thread_that_catches_errors(models):
    code = """
def serve():
    while True:
        try:
            model.generate([[5]])
        except Exception:
            pass
        finally:
            served.set()
served = threading.Event()
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
served.wait()
"""
    for _ in range(5):
        assert python("-c", START + code, models["llama"]).returncode == 0


def test_a_fork_is_refused_and_exits(models):
    code = """
if os.fork() == 0:
    try:
        model.generate([[5]])
    except InputError as error:
        del model
        sys.exit(print(error))
print(os.wait()[1])
"""
    assert re.fullmatch(
        r"the model was loaded by another process.*\n0\n", python("-c", START + code, models["llama"]).stdout
    )


def test_asking_for_a_gpu_warns_once(models):
    code = """
tokenizer("a", return_tensors="pt").to("cuda")
model.to("cuda")
SFTTrainer(model, SFTConfig(bf16=True))
"""
    result = python("-W", "always", "-c", START + code, models["llama"])
    assert result.returncode == 0 and result.stderr.count("there is no GPU") == 1


def test_a_notebook_sees_one_line_redrawn(model, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    sft(model, logging_steps=100).train()
    out = capsys.readouterr().out
    assert "\rstep 3/6  loss" in out and "\x1b" not in out
