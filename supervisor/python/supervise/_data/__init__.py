"""Data loading that resumes exactly. These modules import torch.

A loader of indexed samples is replaced with a Feed (feed.py), which can start at any batch without loading the earlier
ones. Its Plan (plan.py) partitions each update's batches for the current micro-batch and number of ranks. Any other
loader gets a Replay (replay.py), which reads the epoch again up to the saved position, and a StreamPlan
(stream_plan.py), which slices its batches.
"""
