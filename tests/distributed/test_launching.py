"""The scripts in `launch/`, and faults on one rank. A launch that is to meet one runs this file."""

import json
import os
import signal
import sys
import time
from itertools import count
from pathlib import Path

import pytest

from gfnet.cli.main import main
from gfnet.config import make_config
from gfnet.errors import GfnetError
from gfnet.model.folder import load_model
from gfnet.training import checkpoints
from gfnet.training.deepspeed_engine import BucketedEngine
from gfnet.training.joint import JointModule
from gfnet.training.zero import adopt_users_json, deepspeed_json

LAUNCH = Path(__file__).parents[2] / "launch"


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk(*_):
    raise OSError(28, "No space left on device")


def spoil_the_loss(result):
    return result[0] * float("nan"), result[1]


# At its fifth call, this function on this rank meets this fault.
FAULTS = {
    "mid-step": (BucketedEngine, "backward", "1", die, "another rank has ended; --resume"),
    "mid-checkpoint": (checkpoints, "save_file", "1", die, "another rank has ended; --resume"),
    "full-disk": (checkpoints, "save_file", "1", fill_the_disk, "cannot write a checkpoint"),
    "nan": (JointModule, "forward", "1", spoil_the_loss, "the loss became nan at step 5"),
}


@pytest.fixture
def flags(train_file, encoders, tmp_path):
    settings = ["views=encoder,corpus,lexical", "tuning.epochs=1"]
    return [train_file, "--out", tmp_path / "out", "--preset", "full", "--encoders", encoders, "--set", *settings]


@pytest.fixture
def assert_trained(gfnet, train_file, tmp_path):
    def check(results):
        assert [status for status, *_ in results] == [0] * len(results), results[0][2][-3000:]
        assert sum(output.count("fusion  ") for _, output, _ in results) == 1
        assert "2 × cpu" in results[0][2]
        assert json.loads(gfnet("evaluate", tmp_path / "out", train_file, "--json"))["accuracy"] > 0.9

    return check


def with_mocks(folder, scripts):
    """A PATH on which these shell scripts come first."""
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])


def test_one_node_at_stage_3_in_bf16_from_a_users_json(run_together, flags, assert_trained, tmp_path):
    (tmp_path / "ds.json").write_text(json.dumps({"bf16": {"enabled": True}, "zero_optimization": {"stage": 3}}))
    assert_trained(run_together(([LAUNCH / "one-node.sh", 2, *flags, "--deepspeed", tmp_path / "ds.json"], {})))
    config = load_model(tmp_path / "out").config
    assert (config.zero, config.precision) == (3, "bf16")


def test_two_nodes_by_hostfile(run_together, flags, assert_trained, tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.1 slots=1\nlocalhost slots=1\n")
    command = [LAUNCH / "hostfile.sh", tmp_path / "hosts", *flags]
    assert_trained(run_together(*((command, {"NODE_RANK": node, "MASTER_ADDR": "127.0.0.1"}) for node in "01")))


def test_two_nodes_by_torchrun_under_a_mock_slurm(run_together, flags, assert_trained, tmp_path):
    mocks = {
        "scontrol": "printf '127.0.0.1\\nlocalhost\\n'",
        "srun": 'test "$TORCH_ELASTIC_SHUTDOWN_TIMEOUT" = 120 || exit 1; '
        'shift; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!',
    }
    job = {
        "PATH": with_mocks(tmp_path, mocks),
        "SLURM_JOB_NODELIST": "mock",
        "SLURM_NNODES": "2",
        "RANKS_PER_NODE": "1",
    }
    assert_trained(run_together(([LAUNCH / "slurm.sh", *flags], job)))


def test_pdsh_passes_on_the_caches_and_the_users_own_variables_but_no_token(run_together, tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.1 slots=1\nlocalhost slots=1\n")
    (tmp_path / ".deepspeed_env").write_text("MINE=1")
    path = with_mocks(tmp_path, {"ssh": "echo 127.0.0.1", "pdsh": 'echo "pdsh got $*"'})
    variables = {"GFNET_CACHE": "/local/my cache", "HF_HOME": "/models", "HF_TOKEN": "secret", "HOME": str(tmp_path)}
    command = [LAUNCH / "hostfile.sh", tmp_path / "hosts", "rows.csv", "--out", "out"]
    [(status, output, errors)] = run_together((command, {"PATH": path, **variables}))
    assert status == 0, errors
    sent = output.partition("pdsh got")[2]
    for assignment in ('GFNET_CACHE="/local/my cache"', "HF_HOME=/models", "HF_HUB_OFFLINE=1", "MINE=1"):
        assert f"export {assignment};" in sent
    assert "secret" not in output + errors


def test_the_ranks_keep_to_the_gpus_that_the_user_named(run_together, tmp_path):
    """A stand-in for the package notes each rank's GPUs as it ends. Under `deepspeed`, the real command runs first."""
    note = 'import os; open(os.environ["NOTES"] + os.environ["RANK"], "w").write(os.environ["CUDA_VISIBLE_DEVICES"])'
    (tmp_path / "gfnet.py").write_text(note)
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/run.py").write_text(f"from gfnet.cli.main import main; main(['inspect', 'none.csv'])\n{note}")
    commands = {
        "script": ["env", "-C", tmp_path, LAUNCH / "one-node.sh", 2],
        "deepspeed": ["deepspeed", "--num_gpus", 2, tmp_path / "scripts/run.py"],
    }
    variables = {"CUDA_VISIBLE_DEVICES": "4,5", "HF_DATASETS_OFFLINE": "1"}
    run_together(*((words, variables | {"NOTES": str(tmp_path / name)}) for name, words in commands.items()))
    assert [(tmp_path / f"{name}{rank}").read_text() for name in commands for rank in "01"] == ["4,5"] * 4


@pytest.mark.parametrize("moment", FAULTS)
def test_a_fault_on_one_rank_ends_the_run_and_leaves_the_last_checkpoint(launch, gfnet, flags, tmp_path, moment):
    errors = launch(2, __file__, moment, tmp_path / "died", "train", *flags, "checkpoint_minutes=0", fails=True)
    assert time.time() - (tmp_path / "died").stat().st_mtime < 60
    assert f"gfnet: {FAULTS[moment][-1]}" in errors
    assert "Traceback" not in errors
    folder = tmp_path / "out/checkpoints"
    assert json.loads((folder / (folder / "latest").read_text() / "run.json").read_text())["position"]["step"] == 4
    assert "fusion" in gfnet("train", *flags, "--resume")
    assert not (tmp_path / "out/.gfnet-scratch").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ('{"fp16": {"enabled": true}, "bf16": {"enabled": true}}', "both bf16 and fp16"),
        ('{"bf16": true}', "bf16 in .* must be a JSON object"),
        ('{"bf16": {"enabled": "false"}}', "must be true or false"),
        ('{"zero_optimization": 3}', "must be a JSON object"),
        ('{"zero_optimisation": {"stage": 3}}', "did you mean zero_optimization"),
        ('{"offload_optimizer": {"device": "cpu"}}', "belongs inside zero_optimization"),
        ('{"zero_optimization": {"stage": 3}}', "stage 3, but the settings for 1"),
    ],
)
def test_a_json_that_cannot_hold_is_refused(tmp_path, text, message):
    (tmp_path / "ds.json").write_text(text)
    with pytest.raises(GfnetError, match=message):
        adopt_users_json(make_config({"deepspeed": str(tmp_path / "ds.json"), "zero": 1}))


def test_a_json_may_ask_for_fp16(tmp_path):
    (tmp_path / "ds.json").write_text('{"fp16": {"enabled": true}, "bf16": {"enabled": false}}')
    config = adopt_users_json(make_config({"deepspeed": str(tmp_path / "ds.json")}))
    assert config.precision == "fp16"
    assert "fp16" not in deepspeed_json(config, config.tuning)


def test_a_json_written_for_transformers_is_filled_in(tmp_path):
    own = {"fp16": {"enabled": "auto"}, "gradient_clipping": "auto", "optimizer": {"type": "AdamW"}}
    (tmp_path / "ds.json").write_text(json.dumps(own | {"zero_optimization": {"stage": 1, "reduce_bucket_size": 5}}))
    config = adopt_users_json(make_config({"deepspeed": str(tmp_path / "ds.json"), "tuning": {"clip": 0.5}}))
    settings = deepspeed_json(config, config.tuning)
    assert (config.zero, settings["gradient_clipping"], settings["zero_optimization"]["reduce_bucket_size"]) == (
        1,
        0.5,
        5,
    )
    assert not {"fp16", "optimizer"} & settings.keys()


def fail_at_fifth_call(witness, owner, name, rank, fault, _):
    calls, original = count(1), getattr(owner, name)

    def call(*arguments):
        result = original(*arguments)
        if next(calls) == 5 and os.environ["RANK"] == rank:
            witness.touch()
            return fault(result)
        return result

    setattr(owner, name, call)


if __name__ == "__main__":
    fail_at_fifth_call(Path(sys.argv[2]), *FAULTS[sys.argv[1]])
    sys.exit(main(sys.argv[3:]))
