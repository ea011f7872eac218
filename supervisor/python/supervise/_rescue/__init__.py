"""Does a batch again within its step, when an allocation is refused. The Worker library says whether that is allowed.

passes.py runs the forward and backward passes of an update, and cuts up one that fails. The others serve it: jobs.py
and batches.py cut and weigh a batch, peers.py keeps the ranks' collectives in step, recompute.py turns on gradient
checkpointing, and loss_graph.py reads whether pieces add up to the whole.
"""
