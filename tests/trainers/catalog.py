"""The real trainers, each with the command that its user would type."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Trainer:
    name: str
    environment: str  # One of those that ./install makes.
    command: str
    make_data: str = ""  # A script in programs/.
    attach: str = ""  # The argument that makes the script call attach(). The run without a supervisor leaves it out.
    options: str = ""  # For supervise.
    ranks: int | None = None
    first_layer: str = "Embedding"  # The type of the module that takes the samples.
    prompt_tokens: int | None = None  # If the rest of a row is generated, how many tokens tell its sample.
    checkpoints: str = "out/checkpoint-*"
    fault_after: int = 7  # Updates.
    saved: int = 6  # The update of its own last checkpoint before the fault.
    has_batch_knob: bool = True
    smooth: bool = True  # Nothing but rounding depends on how a batch is cut: no sampling, BatchNorm or 16-bit weights.


def trl(method, options=""):
    return (
        f"trl {method} --model_name_or_path tiny --dataset_name {method} --output_dir out --max_steps 12"
        " --per_device_train_batch_size 8 --gradient_accumulation_steps 2 --learning_rate 1e-3 --save_steps 3"
        f" --save_total_limit 1 --logging_steps 1 --use_cpu --bf16 false --report_to none {options}"
    )


LANGUAGE = {"environment": "huggingface", "make_data": "make_language_model.py"}
GRPO = {"prompt_tokens": 4, "smooth": False}
LIGHTNING = {"first_layer": "Linear", "checkpoints": "outputs/*/*/checkpoints/last*.ckpt", "saved": 5}

TRAINERS = [
    Trainer("sft", command=trl("sft"), **LANGUAGE),
    Trainer("dpo", command=trl("dpo"), **LANGUAGE),
    Trainer(
        "grpo",
        command=trl("grpo", "--reward_funcs rewards.length --num_generations 4 --max_completion_length 6"),
        **LANGUAGE,
        **GRPO,
    ),
    Trainer(
        "qlora",
        command=trl("sft", "--load_in_4bit --use_peft --lora_r 4 --lora_dropout 0 --lora_target_modules q_proj v_proj"),
        smooth=False,
        **LANGUAGE,
    ),
    Trainer("attached_dpo", command="python trl_script.py dpo", attach="--attach", **LANGUAGE),
    Trainer(
        "attached_grpo",
        command="python trl_script.py grpo",
        attach="--attach",
        has_batch_knob=False,
        **LANGUAGE,
        **GRPO,
    ),
    Trainer("attached_qlora", command="python trl_script.py qlora", attach="--attach", smooth=False, **LANGUAGE),
    Trainer(
        "accelerate",
        "huggingface",
        "python accelerate_loop.py --per_device_train_batch_size 8 --output_dir out",
        ranks=2,
        first_layer="Linear",
        checkpoints="out/step_*",
    ),
    Trainer(
        "fairseq",
        "fairseq",
        "fairseq-train corpus --cpu --dataset-impl raw -s a -t b --arch transformer --encoder-layers 1"
        " --decoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 2"
        " --decoder-attention-heads 2 --dropout 0 --optimizer adam --lr 1e-3 --lr-scheduler inverse_sqrt"
        " --warmup-updates 4 --batch-size 16 --max-update 12 --save-interval-updates 3 --keep-interval-updates 1"
        " --num-workers 0 --log-interval 1 --save-dir out",
        make_data="make_translations.py",
        checkpoints="out/checkpoint_last.pt",
    ),
    Trainer(
        "ultralytics",
        "vision",
        "yolo detect train data=shapes/data.yaml model=yolov8n.yaml pretrained=False epochs=3 imgsz=64 batch=8 nbs=8"
        " optimizer=AdamW device=cpu workers=0 plots=False amp=False",
        make_data="make_images.py",
        options="--knob resume=resume",
        first_layer="Conv2d",
        checkpoints="runs/**/last.pt",
        saved=5,
        smooth=False,
    ),
    Trainer(
        "hydra", "vision", "python hydra_lightning.py data.batch_size=16 trainer.accumulate_grad_batches=1", **LIGHTNING
    ),
    Trainer("attached_hydra", "huggingface", "python hydra_lightning.py", attach="attach=true", **LIGHTNING),
]
