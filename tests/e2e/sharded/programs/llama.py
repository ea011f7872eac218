"""`llama.py RANKS STEPS [STEP...]` trains transformers' Llama under FSDP2, and loses a rank once in each given step.

With `plain` as RANKS, it trains in one process with no FSDP.
"""

import sys

import ranks
import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

import supervise
import supervise.huggingface

STEPS, *DEATHS = map(int, sys.argv[2:])
TEXTS = torch.randint(0, 101, (50, 16), generator=torch.Generator().manual_seed(0))


def main():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 44, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=101, tie_word_embeddings=True, **sizes))
    if sys.argv[1] != "plain":
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    worker = supervise.Worker(run_dir="plain" if sys.argv[1] == "plain" else None)
    sampler = supervise.Sampler(worker, samples=len(TEXTS), global_batch=8)
    supervise.huggingface.track_pretrained(worker, model)
    worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
    worker.track("scheduler", scheduler, supervise.Layout.DATA_PARALLEL)
    for step in range(worker.restore() + 1, STEPS + 1):
        optimizer.zero_grad()
        loss = worker.accumulate(sampler.next(), lambda samples: model(TEXTS[samples], labels=TEXTS[samples]).loss)
        if step in DEATHS and worker.rank == step % worker.ranks:
            ranks.die_once(f"died-{step}")
        optimizer.step()
        scheduler.step()
        dist.all_reduce(loss)
        if worker.rank == 0:
            print(f"step {step} loss {loss.item() / worker.ranks!r}")
        worker.step(loss)
    return worker.finish()


ranks.fork(1 if sys.argv[1] == "plain" else int(sys.argv[1]), main)
