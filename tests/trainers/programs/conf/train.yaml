data:
  batch_size: 16
trainer:
  max_epochs: 3
  accumulate_grad_batches: 1
ckpt_path: null
attach: false
