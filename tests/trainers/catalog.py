"""The real trainers, each with the command that its user would type."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Trainer:
    name: str
    environment: str  # One of those that ./install makes.
    command: str  # {port} stands for a free one.
    mode: str = "attached"
    make_data: str = ""  # A script in programs/.
    attach: str = ""  # The argument that makes the script call attach(). The run without a supervisor leaves it out.
    ranks: int | None = None
    first_layer: str = "Embedding"  # The type of the module that takes the samples.
    prompt_tokens: int | None = None  # If the rest of a row is generated, how many tokens tell its sample.
    checkpoints: str = "out/checkpoint-*"
    fault_after: int = 7  # Updates.
    saved: int = 6  # The update of its own last checkpoint before the fault, or 0.
    has_batch_knob: bool = True
    has_adapter: bool = True  # Lightning 1 is attached with none.
    keeps_recipe: bool = False  # A smaller batch must leave every update its samples and its rate.
    no_attach: bool = False  # It could be attached, but is to be resumed from its own checkpoints.
    smooth: bool = True  # Nothing but rounding depends on how a batch is cut: no sampling, BatchNorm or 16-bit weights.

    @property
    def is_rescued_in_step(self):
        return self.mode != "observed" and self.has_adapter and self.has_batch_knob


def trl(method, options=""):
    return (
        f"trl {method} --model_name_or_path tiny --dataset_name {method} --output_dir out --max_steps 12"
        " --per_device_train_batch_size 8 --gradient_accumulation_steps 2 --learning_rate 1e-3 --save_steps 3"
        f" --save_total_limit 1 --logging_steps 1 --use_cpu --bf16 false --report_to none {options}"
    )


LANGUAGE = {"environment": "huggingface", "make_data": "make_language_model.py"}
GRPO = {"prompt_tokens": 4, "smooth": False}
LIGHTNING = {"first_layer": "Linear", "checkpoints": "outputs/*/*/checkpoints/last*.ckpt", "saved": 5}

OWN_SAVES = {"mode": "observed", "no_attach": True}
LINKED = {"mode": "linked", "attach": "--attach", "saved": 0}
ACCELERATE_LOOP = {"mode": "observed", "first_layer": "Linear", "checkpoints": "out/step_*", "keeps_recipe": True}
# Without --multi_gpu it would start one process. The scripts then choose the CPU.
TWO_RANKS = "accelerate launch --multi_gpu --num_processes 2 --main_process_port {port}"

TRAINERS = [
    Trainer("sft_behind_a_script", command="bash sft.sh", **LANGUAGE),
    Trainer("sft_on_two_ranks", command=f"{TWO_RANKS} trl_script.py sft", saved=0, **LANGUAGE),
    Trainer("dpo", command=trl("dpo"), **LANGUAGE),
    Trainer("grpo", command="python trl_script.py grpo", saved=0, has_batch_knob=False, **LANGUAGE, **GRPO),
    Trainer("qlora", command="python trl_script.py qlora", saved=0, smooth=False, **LANGUAGE),
    Trainer("linked_dpo", command="python trl_script.py dpo", **LINKED, **LANGUAGE),
    Trainer("own_sft", command=trl("sft"), **OWN_SAVES, **LANGUAGE),
    Trainer(
        "own_grpo",
        command=trl("grpo", "--reward_funcs rewards.length --num_generations 4 --max_completion_length 6"),
        **OWN_SAVES,
        **LANGUAGE,
        **GRPO,
    ),
    Trainer(
        "own_qlora",
        command=trl("sft", "--load_in_4bit --use_peft --lora_r 4 --lora_dropout 0 --lora_target_modules q_proj v_proj"),
        smooth=False,
        **OWN_SAVES,
        **LANGUAGE,
    ),
    Trainer(
        "llamafactory",
        "llamafactory",
        "llamafactory-cli train conf/llamafactory.yaml",
        make_data="make_language_model.py",
    ),
    Trainer("accelerate_launch", "huggingface", f"{TWO_RANKS} accelerate_loop.py", **ACCELERATE_LOOP),
    Trainer("accelerate", "huggingface", "python accelerate_loop.py --output_dir out", ranks=2, **ACCELERATE_LOOP),
    Trainer(
        "fairseq",
        "fairseq",
        "fairseq-train corpus --cpu --dataset-impl raw -s a -t b --arch transformer --encoder-layers 1"
        " --decoder-layers 1 --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 2"
        " --decoder-attention-heads 2 --dropout 0 --optimizer adam --lr 1e-3 --lr-scheduler inverse_sqrt"
        " --warmup-updates 4 --batch-size 16 --max-update 12 --save-interval-updates 3 --keep-interval-updates 1"
        " --num-workers 0 --log-interval 1 --save-dir out",
        mode="observed",
        make_data="make_translations.py",
        checkpoints="out/checkpoint_last.pt",
    ),
    Trainer(
        "ultralytics",
        "vision",
        "yolo detect train data=shapes/data.yaml model=yolov8n.yaml pretrained=False epochs=3 imgsz=64 batch=8 nbs=8"
        " optimizer=AdamW device=cpu workers=0 plots=False amp=False",
        mode="observed",
        make_data="make_images.py",
        first_layer="Conv2d",
        checkpoints="runs/**/last.pt",
        saved=5,
        smooth=False,
    ),
    Trainer("hydra", "huggingface", "python hydra_lightning.py", **LIGHTNING),
    Trainer("own_hydra", "vision", "python hydra_lightning.py", **OWN_SAVES, **LIGHTNING),
    Trainer("linked_hydra", "vision", "python hydra_lightning.py", mode="linked", attach="attach=true", **LIGHTNING),
    Trainer(
        "lightning_1",
        "jerex",
        "python lightning_1.py --max_epochs 3",
        has_adapter=False,
        **LIGHTNING | {"checkpoints": "start-*/checkpoints/*.ckpt"},
    ),
]
