"""The parts of supervise.huggingface and supervise.lightning.

An adapter gives a Worker to a framework's Trainer. For the length of one train() or fit(), it wraps some of the
Trainer's private methods (hooks.py). The wrappers track its state, call Worker.step() after each update, and put the
loop back at the same place on a resume (hf_training.py, lightning_fit.py). They also replace the training loader with
one that can start at any batch and cut its batches into smaller pieces (hf_data.py, lightning_data.py). What the
script's own objects have gathered in their attributes is saved as well (gathered.py).

hf_attach.py and lightning_attach.py are the ways in, for a script that calls attach() and for the start-up hook.
"""
