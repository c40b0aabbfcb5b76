"""The JSON that DeepSpeed gets: gfnet's own, under the user's if there is one."""

import json
from pathlib import Path
from typing import Any

from gfnet.config import Config, Schedule, merge
from gfnet.errors import GfnetError
from gfnet.progress import log

BUCKET = 25_000_000  # DeepSpeed's default is larger than both encoders, which leaves nothing to overlap
# DeepSpeed's keys that gfnet's settings stand in for.
REPLACED = {
    "train_batch_size": "batch_size",
    "train_micro_batch_size_per_gpu": "tuning.batch_tokens",
    "gradient_accumulation_steps": "tuning.batch_tokens",
    "optimizer": "learning_rate, weight_decay and epsilon",
    "scheduler": "warmup and decay",
    "activation_checkpointing": "tuning.recompute",
}


def _without_auto(settings: dict[str, Any]) -> dict[str, Any]:
    """transformers' examples write "auto" for a value that the trainer is to fill in."""
    return {key: _without_auto(x) if isinstance(x, dict) else x for key, x in settings.items() if x != "auto"}


def read_users_json(config: Config) -> dict[str, Any]:
    if config.deepspeed is None:
        return {}
    try:
        settings = json.loads(Path(config.deepspeed).read_bytes())
    except ValueError as error:
        raise GfnetError(f"{config.deepspeed} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise GfnetError(f"{config.deepspeed} must hold a JSON object")
    return _without_auto(settings)


def adopt_users_json(config: Config) -> Config:
    """The settings with the stage and precision that the user's JSON asks for."""
    own, changes = read_users_json(config), {}
    if own.get("fp16", {}).get("enabled"):
        raise GfnetError(f"{config.deepspeed} enables fp16, which gfnet lacks; enable bf16")
    if own.get("bf16", {}).get("enabled"):
        changes["precision"] = "bf16"
    if (stage := own.get("zero_optimization", {}).get("stage", config.zero)) not in (1, 2, 3):
        raise GfnetError(f"{config.deepspeed} asks for ZeRO stage {stage}; choose 1, 2 or 3")
    if "zero" in config.model_fields_set and stage != config.zero:
        raise GfnetError(f"{config.deepspeed} asks for ZeRO stage {stage}, but the settings for {config.zero}")
    for key in REPLACED.keys() & own.keys():
        log.warning("%s in %s is not used; gfnet's settings for it are %s", key, config.deepspeed, REPLACED[key])
    return config.model_copy(update={**changes, "zero": stage})


def deepspeed_json(config: Config, schedule: Schedule) -> dict[str, Any]:
    """The weights stay in fp32, since bf16 is autocast's work."""
    buckets = dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size", "stage3_prefetch_bucket_size"), BUCKET)
    ours = {
        "train_micro_batch_size_per_gpu": 1,  # only reported; the loop deals out the batches
        "managed_gradient_accumulation": False,
        "gradient_clipping": schedule.clip,
        "zero_force_ds_cpu_optimizer": False,  # with offload, torch's AdamW needs no compiler
        "zero_optimization": {"stage": config.zero, **buckets},
    }
    return merge(ours, {key: x for key, x in read_users_json(config).items() if key not in {*REPLACED, "bf16", "fp16"}})
