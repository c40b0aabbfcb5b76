"""The JSON that DeepSpeed gets: gfnet's own, under the user's if there is one."""

import json
from difflib import get_close_matches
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
PRECISIONS = ("bf16", "fp16")
SECTIONS = ("zero_optimization", *PRECISIONS)  # those that gfnet reads itself
USUAL_KEYS = (*SECTIONS, *REPLACED, "gradient_clipping")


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
    settings = _without_auto(settings)
    for key, value in settings.items():
        _check_key(config.deepspeed, key, value)
    return settings


def _check_key(file: str, key: str, value: Any) -> None:
    """DeepSpeed passes over a top-level key that it does not know."""
    if key in SECTIONS and not isinstance(value, dict):
        raise GfnetError(f"{key} in {file} must be a JSON object, not {json.dumps(value)}")
    if key in PRECISIONS and not isinstance(value.get("enabled", False), bool):
        raise GfnetError(f"{key}.enabled in {file} must be true or false, not {json.dumps(value['enabled'])}")
    if key in ("stage", "offload_optimizer", "offload_param"):
        raise GfnetError(f"{key} in {file} belongs inside zero_optimization")
    if key not in USUAL_KEYS and (alike := get_close_matches(key.lower(), USUAL_KEYS, 1, cutoff=0.85)):
        raise GfnetError(f"unknown key {key} in {file}; did you mean {alike[0]}?")


def adopt_users_json(config: Config) -> Config:
    """The settings with the stage and precision that the user's JSON asks for."""
    own, changes = read_users_json(config), {}
    enabled = [precision for precision in PRECISIONS if own.get(precision, {}).get("enabled")]
    if len(enabled) > 1:
        raise GfnetError(f"{config.deepspeed} enables both bf16 and fp16; choose one")
    if enabled:
        changes["precision"] = enabled[0]
    if (stage := own.get("zero_optimization", {}).get("stage", config.zero)) not in (1, 2, 3):
        raise GfnetError(f"{config.deepspeed} asks for ZeRO stage {stage}; choose 1, 2 or 3")
    if "zero" in config.model_fields_set and stage != config.zero:
        raise GfnetError(f"{config.deepspeed} asks for ZeRO stage {stage}, but the settings for {config.zero}")
    for key in REPLACED.keys() & own.keys():
        log.warning("%s in %s is not used; gfnet's settings for it are %s", key, config.deepspeed, REPLACED[key])
    return config.model_copy(update={**changes, "zero": stage})


def deepspeed_json(config: Config, schedule: Schedule) -> dict[str, Any]:
    """The weights stay in fp32, since bf16 and fp16 are autocast's work."""
    buckets = dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size", "stage3_prefetch_bucket_size"), BUCKET)
    ours = {
        "train_micro_batch_size_per_gpu": 1,  # only reported; the loop deals out the batches
        "managed_gradient_accumulation": False,
        "gradient_clipping": schedule.clip,
        "zero_force_ds_cpu_optimizer": False,  # with offload, torch's AdamW needs no compiler
        "zero_optimization": {"stage": config.zero, **buckets},
    }
    return merge(ours, {key: x for key, x in read_users_json(config).items() if key not in {*REPLACED, *PRECISIONS}})
