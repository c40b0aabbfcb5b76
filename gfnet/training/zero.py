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


def adopt_users_json(config: Config) -> Config:
    """The settings, with the ZeRO stage and the precision that the user's JSON asks for.

    Raises:
        GfnetError: if the JSON contradicts itself or the settings.
    """
    file = config.deepspeed
    users = read_users_json(config)
    changes: dict[str, Any] = {}

    enabled = [precision for precision in PRECISIONS if users.get(precision, {}).get("enabled")]
    if len(enabled) > 1:
        raise GfnetError(f"{file} enables both bf16 and fp16; choose one")
    if enabled:
        changes["precision"] = enabled[0]

    stage = users.get("zero_optimization", {}).get("stage", config.zero)
    if stage not in (1, 2, 3):
        raise GfnetError(f"{file} asks for ZeRO stage {stage}; choose 1, 2 or 3")
    if "zero" in config.model_fields_set and stage != config.zero:
        raise GfnetError(f"{file} asks for ZeRO stage {stage}, but the settings for {config.zero}")
    changes["zero"] = stage

    for key, replacement in REPLACED.items():
        if key in users:
            log.warning("%s in %s is not used; gfnet's settings for it are %s", key, file, replacement)
    return config.model_copy(update=changes)


def deepspeed_json(config: Config, schedule: Schedule) -> dict[str, Any]:
    """DeepSpeed's settings for one job: gfnet's own, with the user's laid over them."""
    users = read_users_json(config)
    for key in (*REPLACED, *PRECISIONS):
        users.pop(key, None)
    return merge(own_json(config, schedule), users)


def own_json(config: Config, schedule: Schedule) -> dict[str, Any]:
    """gfnet's settings for DeepSpeed. The weights stay in fp32, since bf16 and fp16 are autocast's work."""
    return {
        "train_micro_batch_size_per_gpu": 1,  # only reported; the loop makes the batches
        "managed_gradient_accumulation": False,
        "gradient_clipping": schedule.clip,
        "zero_force_ds_cpu_optimizer": False,  # with offload, torch's AdamW needs no compiler
        "timers": {"throughput": {"enabled": False}},  # it would wait for the device twice in a step
        "zero_optimization": {
            "stage": config.zero,
            "reduce_bucket_size": BUCKET,
            "allgather_bucket_size": BUCKET,
            "stage3_prefetch_bucket_size": BUCKET,
        },
    }


def read_users_json(config: Config) -> dict[str, Any]:
    """The checked contents of the file that the `deepspeed` setting names. Empty if it names none."""
    file = config.deepspeed
    if file is None:
        return {}
    try:
        settings = json.loads(Path(file).read_bytes())
    except ValueError as error:
        raise GfnetError(f"{file} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise GfnetError(f"{file} must hold a JSON object")
    settings = _without_auto(settings)
    for key, value in settings.items():
        _check_key(file, key, value)
    return settings


def _without_auto(settings: dict[str, Any]) -> dict[str, Any]:
    """Drops each value "auto", which transformers' examples write for one that the trainer is to fill in."""
    kept = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            kept[key] = _without_auto(value)
        elif value != "auto":
            kept[key] = value
    return kept


def _check_key(file: str, key: str, value: Any) -> None:
    """Catches likely slips, since DeepSpeed passes over a top-level key that it does not know."""
    if key in SECTIONS and not isinstance(value, dict):
        raise GfnetError(f"{key} in {file} must be a JSON object, not {json.dumps(value)}")
    if key in PRECISIONS:
        enabled = value.get("enabled", False)
        if not isinstance(enabled, bool):
            raise GfnetError(f"{key}.enabled in {file} must be true or false, not {json.dumps(enabled)}")
    if key in ("stage", "offload_optimizer", "offload_param"):
        raise GfnetError(f"{key} in {file} belongs inside zero_optimization")
    if key not in USUAL_KEYS:
        alike = get_close_matches(key.lower(), USUAL_KEYS, n=1, cutoff=0.85)
        if alike:
            raise GfnetError(f"unknown key {key} in {file}; did you mean {alike[0]}?")
