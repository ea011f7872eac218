"""Writes a parallel corpus into corpus/, in the raw form that fairseq reads without preprocessing."""

import random
from pathlib import Path

WORDS = [f"w{number}" for number in range(40)]
random.seed(0)
Path("corpus").mkdir()
for split, count in ("train", 80), ("valid", 8):
    sentences = [random.choices(WORDS, k=random.randint(4, 12)) for _ in range(count)]
    for language, order in ("a", 1), ("b", -1):
        Path(f"corpus/{split}.a-b.{language}").write_text("".join(" ".join(one[::order]) + "\n" for one in sentences))
        Path(f"corpus/dict.{language}.txt").write_text("".join(f"{word} 1\n" for word in WORDS))
