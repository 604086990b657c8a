"""A Python script under a launcher uses every rank."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from ranks import MPIRUN, NO_PAUSE, PATIENCE, assert_same_run, finish, the_error

START = """
import json, os, random, sys
from pathlib import Path
from burnish import *

model, tokenizer = FastLanguageModel.from_pretrained("model", load_in_4bit=False, threads=1)
set_seed(get_rank())
model = get_peft_model(model, LoraConfig(r=4))
rank, size = get_rank(), get_world_size()
rows = [{"prompt": f"Say {i}" + " again" * (i % 5), "completion": " no", "n": i} for i in range(13)]
random.shuffle(rows)  # in another order on each rank
usual = dict(output_dir=f"run{size}-{rank}", learning_rate=3e-3, adam_epsilon=1e-5, logging_steps=1)

def sft(callbacks=(), **arguments):
    args = SFTConfig(per_device_train_batch_size=6 // size, **usual | arguments)
    return SFTTrainer(model, args, train_dataset=rows[:7], eval_dataset=rows[7:], callbacks=callbacks)

def grpo(reward, **arguments):
    args = GRPOConfig(
        per_device_train_batch_size=4 // size, num_generations=2, max_completion_length=4, **usual | arguments
    )
    return GRPOTrainer(model, reward, args, train_dataset=rows[:5], eval_dataset=rows[5:8])

def tell(**found):
    Path(f"found{size}-{rank}.json").write_text(json.dumps(found))
"""


def launch(ranks, body, options=NO_PAUSE):
    Path("script.py").write_text(START + textwrap.dedent(body))
    return [*([*MPIRUN, *options, "-n", str(ranks)] if ranks > 1 else []), sys.executable, "script.py"]


def found(ranks):
    return [json.loads(Path(f"found{ranks}-{rank}.json").read_text()) for rank in range(ranks)]


def assert_as_on_one(ranks):
    [expected] = found(1)
    for own in found(ranks):
        for name, value in expected.items():
            assert own[name] == pytest.approx(value, rel=1e-4, abs=1e-6), name
    assert_same_run(f"run{ranks}-0", "run1-0")
    assert not Path(f"run{ranks}-1").exists()


WHOLE_SCRIPT = """
    events = []
    class Watcher(TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            events.append(state.global_step)
        def on_step_end(self, args, state, control, **kwargs):
            if state.is_world_process_zero:
                model.generate([[5, 6]])
                model.save_pretrained(f"{args.output_dir}-snapshot")
            control.should_training_stop = state.global_step == 5 and rank == size - 1

    trainer = sft([Watcher], num_train_epochs=4, save_steps=2, eval_strategy="steps", eval_steps=2,
                  load_best_model_at_end=True, per_device_eval_batch_size=2)
    trainer.compute_metrics = lambda found: {"sum": found.predictions.sum()}
    trainer.preprocess_logits_for_metrics = lambda logits, labels: logits.argmax(-1)
    result = trainer.train()
    scores = trainer.evaluate(rows)
    print("trained")
    answers = model.generate([[5, 6 + i] for i in range(5)], do_sample=True, max_new_tokens=4)
    own = model.generate([[5, 6 + rank]], max_new_tokens=2)
    assert own[0, 1] == 6 + rank
    model.save_pretrained_merged(f"merged{size}", tokenizer)
    assert Path(f"merged{size}/README.md").exists()
    again = AutoModelForCausalLM.from_pretrained(f"merged{size}", threads=1)
    tell(steps=result.global_step, saves=events, loss=scores["eval_loss"], metric=scores["eval_sum"],
         answers=answers.ravel().tolist(), again=again([[5, 6]]).logits.sum().item() / 1e3)
    if trainer.is_world_process_zero():
        AutoModelForCausalLM.from_pretrained(f"merged{size}", threads=1).generate([[5]])
        model.save_pretrained(f"last{size}")
"""


def test_a_script_trains_scores_generates_and_saves_as_on_one_rank(talker):
    one, three = (finish(launch(ranks, WHOLE_SCRIPT)) for ranks in (1, 3))
    assert_as_on_one(3)
    assert found(1)[0]["steps"] == 5 and found(1)[0]["saves"] == [2, 4, 5]
    assert one.stdout == three.stdout == "trained\n" and three.stderr.count("step 1/8") == 1
    assert json.loads(Path("run3-0/summary.json").read_text())["plan"]["mesh"]["dp"] == 3
    assert (
        Path("last3/adapter_model.safetensors").read_bytes()
        == Path("run3-0/adapter/adapter_model.safetensors").read_bytes()
    )


def test_each_rank_rewards_its_own_share_of_the_leaders_prompts(talker):
    script = """
        counts = []
        def reward(prompts, completion_ids, n, log_metric, **columns):
            assert all(prompt.startswith(f"Say {i}") for prompt, i in zip(prompts, n))
            model.generate([[5]], max_new_tokens=1)
            counts.append(len(n))
            return [ids[0] % 7 + i for ids, i in zip(completion_ids, n)]

        trainer = grpo(reward, max_steps=3)  # the last step has one prompt
        trainer.train()
        assert counts[0] == 4 // size
        logs = trainer.state.log_history[:3]
        tell(**{name: [line[f"rewards/reward/{name}"] for line in logs] for name in ("mean", "std")},
             reward=trainer.evaluate()["eval_reward"])
    """
    for ranks in (1, 2):
        finish(launch(ranks, script))
    assert_as_on_one(2)


def test_every_other_way_to_train_and_to_ask(talker):
    script = """
        import threading
        # KTO's KL term goes by micro-batches, so those keep their size.
        sizes = dict(usual, per_device_train_batch_size=2, gradient_accumulation_steps=2 // size)
        sizes["max_steps"] = 2
        pairs = [{"prompt": row["prompt"], "chosen": " yes", "rejected": " no"} for row in rows]
        teacher = AutoModelForCausalLM.from_pretrained("model", threads=1)
        short = DistillationConfig(max_completion_length=3, **sizes)
        trainers = [
            DPOTrainer(model, None, DPOConfig(**sizes), None, pairs[:8], pairs[8:]),
            KTOTrainer(model, None, KTOConfig(**sizes), pairs[:8], pairs[8:]),
            DistillationTrainer(model, teacher, short, rows[:8], rows[8:]),
        ]
        losses = [(trainer.train().training_loss, trainer.evaluate()["eval_loss"]) for trainer in trainers]
        model.save_lora(f"lora{size}")
        params = SamplingParams(n=3, max_tokens=3)
        [asked] = model.fast_generate("Say", params, model.load_lora(f"lora{size}"))
        streamer = TextIteratorStreamer(tokenizer)
        threading.Thread(target=model.generate, args=([[5, 6]],), kwargs={"streamer": streamer}).start()
        streamed = list("".join(streamer).encode())
        model.merge_and_unload()
        sft(max_steps=2).train()  # in full
        tell(losses=sum(losses, ()), ids=[one.token_ids[0] for one in asked.outputs], streamed=streamed)
    """
    for ranks in (1, 2):
        finish(launch(ranks, script))
    assert_as_on_one(2)


def test_an_error_on_one_rank_is_raised_on_all_and_the_run_goes_on_from_its_checkpoint(talker):
    script = """
        class Fails(TrainerCallback):
            def on_step_end(self, args, state, control, **kwargs):
                if rank == 1 and state.global_step == 3:
                    raise KeyError("out of coffee")
        try:
            sft([Fails], max_steps=4, save_steps=1).train()
        except KeyError:
            tell(steps=sft(max_steps=4).train("run2-0/checkpoint-2").global_step)
        FastLanguageModel.from_pretrained("model", memory_limit="1MiB")
    """
    result = finish(launch(2, script), status=1)
    assert found(2) == [{"steps": 4}] * 2 and Path("run2-0/earlier/1/checkpoints/step-3").exists()
    assert "memory_limit is" in result.stderr


def test_a_rank_that_fails_while_others_wait_in_the_core_ends_the_job(talker):
    script = """
        def reward(completions, trainer_state, **columns):
            if rank == 1 and trainer_state.global_step == 1:
                raise KeyError("out of coffee")
            return list(map(len, completions))
        grpo(reward).train()
    """
    result = finish(launch(2, script), status=1)
    assert the_error(result.stderr).startswith("error: rank 1 on ") and "coffee" in the_error(result.stderr)
    assert result.stderr.count("Traceback") == 1 and Path("run2-0/checkpoints/step-1").exists()


def test_a_save_that_rank_0_makes_alone_is_there_for_all_to_load(talker):
    body = """
    if rank == 0:
        __import__("time").sleep(0.5)
        model.save_pretrained("saved")
    tell(has_adapter=FastLanguageModel.from_pretrained("saved", threads=1)[0].has_adapter)
    """
    subprocess.run(launch(2, body), check=True, timeout=PATIENCE)
    assert found(2) == [{"has_adapter": True}] * 2


def test_ranks_that_part_ways_are_told_where(talker):
    result = finish(launch(2, "trainer = sft()\nif rank == 0:\n    trainer.train()"), status=1)
    assert "rank 0 has come to train, and rank 1 to the end of the script" in the_error(result.stderr)


def test_a_signal_to_one_rank_saves_the_run(talker):
    script = "Path(f'process{rank}').write_text(str(os.getpid()))\nsft(max_steps=10**6).train()"
    with subprocess.Popen(launch(2, script), stderr=subprocess.DEVNULL) as job:
        try:
            deadline = time.monotonic() + PATIENCE
            while not Path("run2-0/metrics.jsonl").exists():
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            os.kill(int(Path("process1").read_text()), signal.SIGTERM)
            assert job.wait(PATIENCE) != 0
        finally:
            job.terminate()
    assert json.loads(Path("run2-0/summary.json").read_text())["status"] == "stopped"
    assert Path("run2-0/adapter/adapter_model.safetensors").exists()
