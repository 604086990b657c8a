"""Draws a small task for a model that sees: parts, each of which goes into a bin by its shape and colour.

It needs Pillow, and writes FOLDER/rows.jsonl beside the pictures.
"""

import argparse
import itertools
import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--rows", type=int, default=240)
options = parser.parse_args()

SIZE = 256
SIDES = {"triangle": 3, "square": 4, "disc": 40}
BINS = dict(zip(itertools.product(SIDES, ["red", "blue"]), "KDWMRB", strict=True))

generator = random.Random(0)
options.folder.mkdir(parents=True, exist_ok=True)
with (options.folder / "rows.jsonl").open("w") as rows:
    for number in range(options.rows):
        shape, colour = generator.choice(list(BINS))
        radius = generator.randint(40, 90)
        x, y = (generator.randint(radius, SIZE - radius) for _ in range(2))
        picture = Image.new("RGB", (SIZE, SIZE), (generator.randint(170, 255),) * 3)
        turn = generator.uniform(0, 360)
        ImageDraw.Draw(picture).regular_polygon((x, y, radius), SIDES[shape], rotation=turn, fill=colour)
        picture.save(options.folder / f"{number}.png")
        question = [{"type": "image"}, {"type": "text", "text": "Which bin?"}]
        answer = f"A {colour} {shape}: bin {BINS[shape, colour]}."
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        print(json.dumps({"messages": messages, "images": [f"{number}.png"]}), file=rows)
