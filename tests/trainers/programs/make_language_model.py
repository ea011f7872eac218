"""Writes a tiny random Llama into tiny/, and data for it into sft/, dpo/, grpo/ and alpaca/."""

import json
import random
from pathlib import Path

import tokenizers
import torch
import transformers

WORDS = [f"w{number}" for number in range(97)]
vocabulary = {word: index for index, word in enumerate(["<eos>", "<pad>", "<unk>", *WORDS])}
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
special = {"eos_token": "<eos>", "pad_token": "<pad>", "unk_token": "<unk>"}
transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained("tiny")

torch.manual_seed(0)
sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
config = transformers.LlamaConfig(vocab_size=len(vocabulary), eos_token_id=0, pad_token_id=1, bos_token_id=0, **sizes)
transformers.LlamaForCausalLM(config).save_pretrained("tiny")

random.seed(0)


def text(shortest, longest):
    return " ".join(random.choices(WORDS, k=random.randint(shortest, longest)))


rows = {
    "sft": lambda: {"text": text(4, 16)},
    "dpo": lambda: {"prompt": text(4, 6), "chosen": " " + text(2, 8), "rejected": " " + text(2, 8)},
    "grpo": lambda: {"prompt": text(4, 6)},
    "alpaca": lambda: {"instruction": text(4, 6), "input": "", "output": text(2, 8)},
}
for name, row in rows.items():
    Path(name).mkdir()
    # Five updates make an epoch, so a fault after the seventh falls in the middle of the second.
    count = 20 if name == "grpo" else 80
    Path(name, "train.jsonl").write_text("".join(json.dumps(row()) + "\n" for _ in range(count)))
Path("alpaca/dataset_info.json").write_text(json.dumps({"words": {"file_name": "train.jsonl"}}))
