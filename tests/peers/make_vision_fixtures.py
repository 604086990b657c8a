"""Rewrites tests/fixtures/vision and tests/fixtures/images, so that the usual test run needs no PyTorch."""

import json
import shutil

import oracle
import torch
import vision_oracle
from make_model_fixtures import HEAD_DIM, MLP_WIDTH, edit_json
from PIL import Image
from program import ROOT

MODELS = ROOT / "tests/fixtures/vision"
IMAGES = ROOT / "tests/fixtures/images"


def write_family(name, family, raw_rows):
    folder = MODELS / name
    processor = vision_oracle.write_model(family, folder, HEAD_DIM, MLP_WIDTH, real_template=False)
    rows = vision_oracle.read_rows(processor, {"model": folder, "data": MODELS / "rows.jsonl"})
    expected = {"input_ids": [row["input_ids"] for row in rows[: oracle.ROWS_PER_STEP]]}
    for tower in ["frozen", "tuned"]:
        expected[tower] = oracle.train(oracle.with_adapter(folder, folder / tower), rows)[0]
        (folder / tower / "README.md").unlink()
        edit_json(
            folder / tower / "adapter_config.json", lambda config: config.update(base_model_name_or_path=name)
        )
    model = oracle.with_adapter(folder, folder / "tuned").eval()
    expected["greedy"] = [
        vision_oracle.greedy(model, vision_oracle.encode_prompt(processor, row, MODELS), 6)
        for row in raw_rows[: oracle.ROWS_PER_STEP]
    ]
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "generation_config.json").unlink()
    (folder / "tokenizer.json").write_text(
        json.dumps(json.loads((folder / "tokenizer.json").read_text())) + "\n"
    )


def write_images():
    """Beside each file, what a viewer shows of it."""
    for path, shown in vision_oracle.write_files_as_people_have_them(IMAGES, 19, 11).items():
        shown.save(path.with_name(path.name + ".ppm"))
    source = Image.open(IMAGES / "plain.png")
    for width, height, number in [(7, 30, 1), (40, 4, 2), (18, 3, 3), (5, 9, 3)]:
        source.resize((width, height), number).save(IMAGES / f"resized_{width}_{height}_{number}.ppm")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for folder in [MODELS, IMAGES]:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    write_images()
    raw_rows = vision_oracle.write_rows(MODELS)
    for name, family in vision_oracle.families(HEAD_DIM).items():
        write_family(name, family, raw_rows)
