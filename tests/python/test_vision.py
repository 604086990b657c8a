"""Images in Python and in the server, on the tiny models whose numbers Transformers + PEFT gave."""

import base64
import io
import json
import shutil
import subprocess
from pathlib import Path

import datasets
import openai
import pytest
from burnish import (
    AutoProcessor,
    DPOConfig,
    DPOTrainer,
    FastVisionModel,
    GRPOConfig,
    GRPOTrainer,
    InputError,
    SamplingParams,
    SFTConfig,
    SFTTrainer,
    UnslothVisionDataCollator,
    get_chat_template,
    load_rows,
)
from PIL import Image
from server import PROGRAM, serving
from tiny import FIXTURES

VISION = FIXTURES / "vision"
QUIET = {"output_dir": "run", "disable_tqdm": True, "report_to": "none"}
ROWS = [json.loads(line) for line in (VISION / "rows.jsonl").read_text().splitlines()]
QUESTION = ROWS[0]["messages"][:1]


def pictures(row):
    return [Image.open(VISION / name) for name in row["images"]]


def with_pillow(row):
    """As Unsloth's notebooks make them: each image in its part."""
    own = iter(pictures(row))
    return {
        "messages": [
            message
            | {
                "content": [
                    part | {"image": next(own)} if part["type"] == "image" else part
                    for part in message["content"]
                ]
            }
            for message in row["messages"]
        ]
    }


def load(family, adapter=None, **options):
    model, processor = FastVisionModel.from_pretrained(
        VISION / family, load_in_4bit=False, threads=1, **options
    )
    if adapter:
        model.load_adapter(VISION / family / adapter)
    return model, processor


def expected(family):
    return json.loads((VISION / family / "expected.json").read_text())


def answer(model, processor, row):
    text = processor.apply_chat_template(row["messages"][:1], add_generation_prompt=True)
    inputs = processor(pictures(row), text, add_special_tokens=False, return_tensors="pt")
    return model.generate(**inputs, max_new_tokens=6)[0, inputs.input_ids.shape[1] :].tolist()


@pytest.mark.parametrize("family", ["smolvlm", "gemma3", "qwen3_vl", "gemma4"])
def test_pillow_images_train_and_answer_as_in_peft(family):
    model, processor = load(family, "tuned")
    assert [answer(model, processor, row) for row in ROWS[:4]] == expected(family)["greedy"]
    args = SFTConfig(
        per_device_train_batch_size=4,
        learning_rate=1e-2,
        adam_epsilon=1e-4,
        weight_decay=0.1,
        lr_scheduler_type="constant",
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        assistant_only_loss=True,
        logging_steps=1,
        dataset_text_field="",
        **QUIET,
    )
    trainer = SFTTrainer(
        model, args, UnslothVisionDataCollator(model, processor), list(map(with_pillow, ROWS))
    )
    trainer.train()
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    assert losses == pytest.approx([step["loss"] for step in expected(family)["tuned"]], rel=2e-4)


def test_a_padded_batch_of_logits_answers_and_vllms_prompts_agree():
    model, processor = load("qwen3_vl", "tuned")
    conversations = [with_pillow(row)["messages"][:1] for row in ROWS[:4]]
    inputs = processor.apply_chat_template(
        conversations,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        padding=True,
        padding_side="left",
    )
    greedy = expected("qwen3_vl")["greedy"]
    assert model(**inputs).logits[:, -1].argmax(-1).tolist() == [ids[0] for ids in greedy]
    assert model.generate(**inputs, max_new_tokens=6)[:, -6:].tolist() == greedy
    request = {
        "prompt": processor.apply_chat_template(QUESTION, add_generation_prompt=True),
        "multi_modal_data": {"image": VISION / "wide.png"},
    }
    [output] = model.fast_generate(
        request, SamplingParams(temperature=0, max_tokens=6), model.load_lora(VISION / "qwen3_vl/tuned")
    )
    assert output.outputs[0].token_ids == greedy[0]
    with pytest.raises(InputError, match="no image came with them"):
        model.generate(inputs.input_ids, attention_mask=inputs.attention_mask)


def test_the_bound_and_the_images_stay_with_the_run_and_its_exports():
    model, processor = load("qwen3_vl", max_image_tokens=6)
    model = FastVisionModel.get_peft_model(model, r=2)
    rows = datasets.Dataset.from_list([row | {"images": pictures(row)} for row in ROWS if row["images"]])
    collator = UnslothVisionDataCollator(
        model, processor, train_on_responses_only=True, instruction_part="user:", response_part="assistant:"
    )
    args = SFTConfig(max_steps=2, learning_rate=1e-2, neftune_noise_alpha=5, **QUIET)
    trainer = SFTTrainer(
        model,
        args,
        collator,
        rows.select(range(6)),
        rows.select(range(6, 9)),
        processor.tokenizer,
        compute_metrics=lambda found: {"rows": len(found.label_ids)},
    )
    assert trainer.train_dataset[0]["input_ids"].count(model.config.image_token_id) <= 6
    assert (
        processor.decode([id for id in trainer.train_dataset[0]["labels"] if id >= 0])
        == " It is red.<|im_end|>"
    )
    trainer.train()
    scores = trainer.evaluate()
    assert scores["eval_rows"] == 3
    shutil.move("run", "moved")
    printed = subprocess.check_output(
        [
            *PROGRAM,
            "evaluate",
            "adapter=moved/adapter",
            "data=moved/rows/eval_dataset.jsonl",
            "evaluation.task=loss",
            "--json",
        ]
    )
    assert json.loads(printed)["loss"] == pytest.approx(scores["eval_loss"], rel=1e-5)

    model.save_pretrained("adapter")
    model.save_pretrained_merged("merged", processor)
    assert "visual.blocks.0.attn.qkv" in Path("adapter/adapter_config.json").read_text()
    assert "image-text-to-text" in Path("adapter/README.md").read_text()
    assert Path(model.save_pretrained_gguf("gguf", processor)["mmproj_files"][0]).exists()
    text = processor.apply_chat_template(QUESTION)
    for folder in ["adapter", "merged"]:
        assert (
            AutoProcessor.from_pretrained(folder)(VISION / "wide.png", text).input_ids
            == processor(VISION / "wide.png", text).input_ids
        )
    assert answer(*FastVisionModel.from_pretrained("adapter", threads=1), ROWS[0]) == answer(
        model, processor, ROWS[0]
    )


@pytest.mark.parametrize(
    ("switches", "has", "lacks"),
    [
        ({"finetune_vision_layers": False}, "q_proj", "vision"),
        ({"finetune_language_layers": False}, "vision_tower", "language_model"),
        ({"finetune_mlp_modules": False}, "layers.0.self_attn.out_proj", "mlp"),
    ],
)
def test_unsloths_switches_choose_the_modules(switches, has, lacks):
    model = FastVisionModel.get_peft_model(load("gemma3")[0], r=2, **switches)
    model.save_pretrained("adapter")
    weights = Path("adapter/adapter_model.safetensors").read_bytes()
    assert has.encode() in weights
    assert lacks.encode() not in weights


def test_dpo_and_grpo_take_them():
    model, processor = load("smolvlm", "frozen")
    sides = [("wide.png", "wide", "tall"), ("tall.jpg", "tall", "wide")]
    pairs = [
        {
            "prompt": QUESTION,
            "images": [Image.open(VISION / name)],
            "chosen": [{"role": "assistant", "content": good}],
            "rejected": [{"role": "assistant", "content": bad}],
        }
        for name, good, bad in sides * 2
    ]
    args = DPOConfig(
        max_steps=20, learning_rate=1e-2, per_device_train_batch_size=4, logging_steps=1, **QUIET
    )
    trainer = DPOTrainer(model, args=args, train_dataset=pairs, processing_class=processor)
    trainer.train()
    assert trainer.state.log_history[-2]["rewards/accuracies"] == 1

    sizes = set()

    def reward(completions, image, **_):
        sizes.update(one.size for one in image)
        return [len(text) for text in completions]

    prompt = processor.apply_chat_template(QUESTION, add_generation_prompt=True)
    rows = [{"prompt": prompt, "image": pair["images"][0]} for pair in pairs]
    args = GRPOConfig(
        max_steps=2,
        num_generations=2,
        per_device_train_batch_size=4,
        max_completion_length=4,
        **QUIET | {"output_dir": "grpo"},
    )
    trainer = GRPOTrainer(model, reward, args, rows, rows[:1], processor)
    trainer.train()
    assert sizes == {(61, 23), (30, 77)}
    assert trainer.evaluate()["eval_reward"] > 0


def test_a_template_for_text_gets_the_models_own_marker():
    _, processor = load("gemma3")
    text = get_chat_template(processor, "gemma-3").apply_chat_template(QUESTION)
    assert "<start_of_turn>user\n<start_of_image>What is it?" in text


def test_rows_that_are_loaded_keep_their_images():
    datasets.Dataset.from_list([{"image": Image.open(VISION / "wide.png")}]).to_parquet("rows.parquet")
    assert load_rows("rows.parquet")[0]["image"] in (str(VISION / "wide.png"), data_url("wide.png", "*"))
    assert load_rows(VISION / "rows.jsonl")[0]["images"] == [str(VISION / "wide.png")]


def test_bad_images_are_named(model, tokenizer):
    seeing, processor = load("qwen3_vl", "frozen")
    text = processor.apply_chat_template(QUESTION)
    cut = Image.open(io.BytesIO((VISION / "wide.png").read_bytes()[:300]))
    for image, cause in [
        (cut, "cannot be read"),
        ("gone.png", "gone.png"),
        (b"junk", "no format"),
        ("https://example.com/a.png", "none is ever fetched"),
    ]:
        with pytest.raises(InputError, match=rf"train_dataset\[1\].*{cause}"):
            SFTTrainer(
                seeing,
                SFTConfig(**QUIET),
                train_dataset=[with_pillow(ROWS[0]), ROWS[0] | {"images": [image]}],
            )
        with pytest.raises(InputError, match=cause):
            processor(image, text)
    with pytest.raises(InputError, match="there are 2 images"):
        processor(pictures(ROWS[2]), text)
    with pytest.raises(InputError, match="would cut an image"):
        processor(pictures(ROWS[0]), text, truncation=True, max_length=9)
    with pytest.raises(InputError, match="takes no images"):
        SFTTrainer(model, SFTConfig(**QUIET), train_dataset=[with_pillow(ROWS[0])])
    with pytest.raises(InputError, match="takes no images"):
        tokenizer("a", images=pictures(ROWS[0]))


def data_url(name, kind="png"):
    return f"data:image/{kind};base64," + base64.b64encode((VISION / name).read_bytes()).decode()


def test_the_server_takes_data_urls_and_nothing_else():
    adapters = f"serve.adapters={{tuned:{VISION}/gemma3/tuned,frozen:{VISION}/gemma3/frozen}}"
    with serving(f"model={VISION}/gemma3", adapters) as server:

        def ask(name, url):
            content = [
                {"type": "image_url", "image_url": {"url": url}},
                {"type": "text", "text": "What is it?"},
            ]
            reply = server.client.chat.completions.create(
                model=name,
                messages=[{"role": "user", "content": content}],
                temperature=0,
                max_tokens=1,
                logprobs=True,
            )
            return reply.choices[0].logprobs.content[0].logprob

        # In turns, so that a cache which mixed up pictures or adapters would show.
        for adapter, name in [
            ("tuned", "wide.png"),
            ("frozen", "wide.png"),
            ("tuned", "tall.jpg"),
            ("tuned", "wide.png"),
        ]:
            model, processor = load("gemma3", adapter)
            inputs = processor(
                VISION / name,
                processor.apply_chat_template(QUESTION, add_generation_prompt=True),
                add_special_tokens=False,
                return_tensors="pt",
            )
            assert ask(adapter, data_url(name)) == pytest.approx(
                float(model(**inputs).logits[0, -1].log_softmax(-1).max()), abs=1e-4
            )
        for url in [
            str(VISION / "wide.png"),
            f"file://{VISION}/wide.png",
            f"{server.url}/health",
            data_url("rows.jsonl"),
        ]:
            with pytest.raises(openai.BadRequestError, match=r"reads no file|image 1: it is in no format"):
                ask("tuned", url)
