"""Rows with images, against Transformers + PEFT and llama.cpp: each family, and the real SmolVLM."""

import base64
import json
import re
import shutil
import subprocess

import datasets
import numpy as np
import oracle
import pytest
import servers
import torch
import transformers
import vision_oracle
from PIL import Image, ImageFilter
from program import BUILD, ROOT, burnish, json_lines, sample
from safetensors.torch import load_file, save_file
from test_training import assert_same_steps

REAL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
HEAD_DIM = 24
FAMILIES = vision_oracle.families(HEAD_DIM)


class Task:
    def __init__(self, name, folder):
        self.name, self.model = name, folder / "model"
        self.processor = vision_oracle.write_model(FAMILIES[name], self.model, HEAD_DIM, mlp_width=64)
        self.raw_rows = vision_oracle.write_rows(folder)
        self.settings = {"model": self.model, "data": folder / "rows.jsonl"}
        self.rows = vision_oracle.read_rows(self.processor, self.settings)


@pytest.fixture(scope="module", params=FAMILIES)
def task(request, tmp_path_factory):
    return Task(request.param, tmp_path_factory.mktemp(request.param))


def assert_same_adapter(task, folder, model):
    theirs = oracle.trainable(model, with_tower=True)
    assert len(load_file(folder / "adapter_model.safetensors")) == len(theirs)
    for key, weight in oracle.trainable(oracle.with_adapter(task.model, folder), with_tower=True).items():
        assert (weight - theirs[key]).norm() < 2e-3 * weight.norm(), key


@pytest.mark.parametrize("tower", ["frozen", "tuned"])
def test_each_family_trains_as_in_peft_and_peft_loads_the_result(task, tower, tmp_path):
    start = task.model / tower
    burnish("sft", task.settings | oracle.SETTINGS | {"adapter": start, "output_dir": tmp_path})
    model = oracle.with_adapter(task.model, start)
    assert_same_steps(json_lines((tmp_path / "metrics.jsonl").read_text()), oracle.train(model, task.rows)[0])
    assert_same_adapter(task, tmp_path / "adapter", model)


def test_a_step_without_images_leaves_a_tuned_tower_as_in_peft(task, tmp_path):
    step = oracle.ROWS_PER_STEP
    text = [row for row in task.raw_rows if not row["images"]][:1] * step
    settings = task.settings | {"data": task.settings["data"].with_name("mixed.jsonl")}
    oracle.write_rows(task.raw_rows[:step] + text + task.raw_rows[-step:], settings["data"])
    burnish("sft", settings | oracle.SETTINGS | {"adapter": task.model / "tuned", "output_dir": tmp_path})
    model = oracle.with_adapter(task.model, task.model / "tuned")
    expected = oracle.train(model, vision_oracle.read_rows(task.processor, settings))[0]
    assert_same_steps(json_lines((tmp_path / "metrics.jsonl").read_text()), expected)
    assert_same_adapter(task, tmp_path / "adapter", model)


def test_transformers_loads_the_merged_model_and_its_processor(task, tmp_path):
    burnish(
        "export",
        {"model": task.model, "adapter": task.model / "tuned", "quantization": "f32", "output": tmp_path},
    )
    merged, report = oracle.load(tmp_path, output_loading_info=True)
    assert not any(report.values()), report
    rows = vision_oracle.read_rows(transformers.AutoProcessor.from_pretrained(tmp_path), task.settings)
    expected = oracle.mean_loss(oracle.with_adapter(task.model, task.model / "tuned"), task.rows)
    assert oracle.mean_loss(merged, task.rows) == pytest.approx(expected, rel=1e-5)
    assert oracle.mean_loss(merged, rows) == pytest.approx(expected, rel=1e-3)


def tiles_of(model, paths):
    printed = subprocess.check_output([BUILD / "tests/tools/tiles", model, *paths], text=True)
    return [
        np.array([np.reshape(tile["values"], tile["shape"]) for tile in tiles])
        for tiles in json_lines(printed)
    ]


def as_tiles(output, shape):
    """A processor's patches, put back into [tiles, height, width, channels]."""
    values = output["pixel_values"].numpy()
    rows, columns = shape[1] // 16, shape[2] // 16
    if "image_grid_thw" in output:
        assert output["image_grid_thw"].tolist() == [[1, rows, columns]]
        frame = values.reshape(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[:, :, :, :, :, 0]
        return frame.transpose(0, 2, 5, 1, 3, 6, 4).reshape(shape)
    if "image_position_ids" in output:
        assert output["image_position_ids"][0].max(0).values.tolist() == [columns - 1, rows - 1]
        return values[0, : rows * columns].reshape(rows, columns, 16, 16, 3).swapaxes(1, 2).reshape(shape)
    return np.moveaxis(values.reshape(-1, *values.shape[-3:]), 1, -1)


# Each model, and the sizes that it was published with.
PUBLISHED = {
    "smolvlm": lambda backend: transformers.AutoImageProcessor.from_pretrained(REAL_MODEL, backend=backend),
    "gemma3": lambda backend: transformers.AutoImageProcessor.from_pretrained(
        sample("next/configs/gemma-3-preprocessor"), backend=backend
    ),
    "gemma4": lambda backend: transformers.AutoImageProcessor.from_pretrained(
        sample("next/configs/gemma-4-e2b-it"), backend=backend
    ),
    "qwen3_vl": lambda backend: getattr(transformers, "Qwen2VLImageProcessor" + "Pil" * (backend == "pil"))(
        size={"shortest_edge": 1 << 16, "longest_edge": 1 << 19}, patch_size=16, **vision_oracle.HALVES
    ),
}
TOWER_SIZES = {
    "smolvlm": ({"image_size": 512, "patch_size": 16}, {"scale_factor": 4}),
    "gemma3": ({"image_size": 896, "patch_size": 14}, {"mm_tokens_per_image": 256}),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_pixels_are_the_processors_at_the_published_sizes(name, tmp_path):
    vision_oracle.write_model(FAMILIES[name], tmp_path, HEAD_DIM, mlp_width=8)
    config = json.loads((tmp_path / "config.json").read_text())
    of_tower, of_model = TOWER_SIZES.get(name, ({"patch_size": 16}, {}))
    (tmp_path / "config.json").write_text(
        json.dumps(config | of_model | {"vision_config": config["vision_config"] | of_tower})
    )
    (tmp_path / "processor_config.json").unlink()
    PUBLISHED[name]("pil").save_pretrained(tmp_path)
    paths = [tmp_path / f"{width}_{height}.png" for width, height in [(1201, 333), (47, 80), (144, 1500)]]
    for path in paths:
        vision_oracle.make_picture(*map(int, path.stem.split("_")), 0).save(path)
    for path, ours in zip(paths, tiles_of(tmp_path, paths), strict=True):
        pillows, torchs = (
            as_tiles(PUBLISHED[name](backend)(Image.open(path), return_tensors="pt"), ours.shape)
            for backend in ["pil", "torchvision"]
        )
        assert np.abs(ours - pillows).max() < 1e-6, path
        assert np.abs(ours - torchs).mean() < 0.5 / 127, path  # it rounds otherwise than Pillow


# At these sizes llama.cpp resizes nothing but SmolVLM's tile of the whole, for which it has another filter.
UNRESIZED = {
    "smolvlm": (32, 32),
    "gemma3": (24, 24),
    "qwen3_vl": (32, 32),
    "qwen3_5": (32, 32),
    "gemma4_large": (60, 42),
}


def test_llama_cpp_sees_through_the_projector(task, tmp_path):
    if task.name == "gemma4":
        pytest.skip("llama.cpp makes an image two-way unless the model has the width of E2B or E4B")
    gguf, model = tmp_path / "tuned.gguf", shutil.copytree(task.model, tmp_path / "model")
    # llama.cpp clamps in place, so projections that share an input must share its bounds.
    tensors = load_file(model / "model.safetensors")
    shared = {
        name: re.sub(r"[kv](_proj.input_m)", r"q\1", name).replace("up_proj.input_m", "gate_proj.input_m")
        for name in tensors
    }
    save_file(
        {name: tensors[other].clone() for name, other in shared.items()},
        model / "model.safetensors",
        {"format": "pt"},
    )
    source = {"model": model, "adapter": model / "tuned"}
    [export] = burnish("export", source | {"format": "gguf", "quantization": "f32", "output": gguf})
    vision_oracle.make_picture(*UNRESIZED[task.name], 5).filter(ImageFilter.GaussianBlur(2)).save(
        tmp_path / "a.png"
    )
    row = task.raw_rows[0] | {"images": ["a.png"]}
    prompt = vision_oracle.encode_prompt(task.processor, row, tmp_path)
    with torch.no_grad():
        expected = oracle.with_adapter(model, source["adapter"])(**prompt).logits[0, -1].log_softmax(0)
    count = str(
        int((prompt["input_ids"] == transformers.AutoConfig.from_pretrained(task.model).image_token_id).sum())
    )
    options = [
        "--mmproj",
        export["mmproj"],
        "--image-min-tokens",
        count,
        "--image-max-tokens",
        count,
        "--flash-attn",
        "off",
    ]
    text = task.processor.apply_chat_template(row["messages"][:1], add_generation_prompt=True).removeprefix(
        "<bos>"
    )
    gap = "\n\n" if task.name == "gemma3" else ""  # which llama.cpp leaves out
    with servers.LlamaServer().serving(gguf, *options) as server:
        marked = text.replace(FAMILIES[task.name].part, gap + server.ask("props")["media_marker"] + gap)
        files = [base64.b64encode((tmp_path / "a.png").read_bytes()).decode()]
        reply = server.ask(
            "completion",
            prompt={"prompt_string": marked, "multimodal_data": files},
            n_predict=1,
            n_probs=10,
            logit_bias=[["a", 100]],
        )
    assert reply["tokens_evaluated"] == prompt["input_ids"].shape[1]
    likeliest = reply["completion_probabilities"][0]["top_logprobs"]
    assert [one["logprob"] for one in likeliest] == pytest.approx(
        [expected[one["id"]].item() for one in likeliest], abs=0.02
    )


def test_ollama_runs_the_modelfile(task, tmp_path):
    if task.name == "qwen3_vl":
        pytest.skip("Ollama wants its tower in the same file, as the export says")
    [export] = burnish("export", {"model": task.model, "format": "gguf", "output": tmp_path / "tuned.gguf"})
    images = [base64.b64encode((task.model.parent / "wide.png").read_bytes()).decode()]
    with servers.Ollama().serving(tmp_path) as ollama:
        ollama.create("tuned", export["modelfile"])

        def tokens(**more):
            return ollama.chat(
                "tuned", [{"role": "user", "content": "Hi", **more}], options={"num_predict": 1}
            )["prompt_eval_count"]

        assert tokens() > 0
        if task.name == "smolvlm":
            assert tokens(images=images) > tokens() + 12


def test_parquet_as_datasets_writes_it_means_what_the_paths_do(tmp_path):
    task = Task("qwen3_vl", tmp_path)
    rows = [
        row | {"images": [{"bytes": (tmp_path / name).read_bytes(), "path": None} for name in row["images"]]}
        for row in task.raw_rows
    ]
    datasets.Dataset.from_list(rows).cast_column("images", datasets.List(datasets.Image())).to_parquet(
        tmp_path / "rows.parquet"
    )
    losses = [
        burnish(
            "evaluate",
            task.settings
            | {"data": tmp_path / name, "evaluation.task": "loss", "output_dir": tmp_path / name[5:]},
        )[0]["loss"]
        for name in ["rows.jsonl", "rows.parquet"]
    ]
    assert (
        losses[0]
        == losses[1]
        == pytest.approx(oracle.mean_loss(oracle.load(task.model), task.rows), rel=1e-5)
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("auto", 1e-2)])
def test_the_real_smolvlm_has_transformers_loss(precision, tolerance, tmp_path, monkeypatch):
    monkeypatch.delenv("BURNISH_AUTO_PRECISION")
    report = Image.open(ROOT / "docs/report.png").convert("RGB")
    report.save(tmp_path / "report.png")
    report.rotate(90, expand=True).save(tmp_path / "turned.jpg")
    answer = {
        "role": "assistant",
        "content": [{"type": "text", "text": "A page with the curves of a training run."}],
    }
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is this?"}]}
    oracle.write_rows(
        [{"messages": [question, answer], "images": [name]} for name in ["report.png", "turned.jpg"]],
        tmp_path / "rows.jsonl",
    )
    settings = {"model": REAL_MODEL, "data": tmp_path / "rows.jsonl", "data.max_image_tokens": 320}
    processor = transformers.AutoProcessor.from_pretrained(REAL_MODEL, size={"longest_edge": 1024})
    expected = oracle.mean_loss(oracle.load(REAL_MODEL), vision_oracle.read_rows(processor, settings))
    [ours] = burnish(
        "evaluate",
        settings | {"evaluation.task": "loss", "precision": precision, "output_dir": tmp_path / "run"},
    )
    assert ours["loss"] == pytest.approx(expected, rel=tolerance)
