"""Fills a directory with 2,000 made-up images of cats and dogs, their labels, and the script `pets.py`."""

import random
import shutil
import sys
from pathlib import Path

directory, chance = Path(sys.argv[1]), random.Random(1)
labels = {f"{number:04}.pgm": ("cat", "dog")[number % 2] for number in range(2000)}
(directory / "images").mkdir()
for name, label in labels.items():
    pixels = bytes(chance.randrange(200) + 20 * (label == "dog") for _ in range(64))
    (directory / "images" / name).write_bytes(b"P5 8 8 255\n" + pixels)
labels["0007.pgm"] = "cat"  # The mistake that there is to fix.
rows = "".join(f"{name},{label}\n" for name, label in labels.items())
(directory / "labels.csv").write_text(f"image,label\n{rows}")
shutil.copy(Path(__file__).with_name("pets.py"), directory)
