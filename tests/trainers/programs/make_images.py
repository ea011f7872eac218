"""Writes pictures of one square each into shapes/, labelled for YOLO, and turns off ultralytics' telemetry."""

import random
import shutil
from pathlib import Path

import matplotlib
import ultralytics
from PIL import Image, ImageDraw
from ultralytics.utils import USER_CONFIG_DIR

ultralytics.settings.update(sync=False, runs_dir="runs")
# It would download this font.
shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")

random.seed(0)
for split, count in ("train", 40), ("val", 4):
    for kind in "images", "labels":
        Path("shapes", kind, split).mkdir(parents=True)
    for number in range(count):
        x, y = random.randrange(16, 48), random.randrange(16, 48)
        image = Image.new("RGB", (64, 64), (number, 80, 120))
        ImageDraw.Draw(image).rectangle((x - 12, y - 12, x + 12, y + 12), "white")
        image.save(f"shapes/images/{split}/{number}.png")
        Path(f"shapes/labels/{split}/{number}.txt").write_text(f"0 {x / 64} {y / 64} 0.375 0.375\n")
Path("shapes/data.yaml").write_text("train: images/train\nval: images/val\nnames: [square]\n")
