import re
from pathlib import Path

import pytest
import yaml

from gfnet.cli.arguments import build_parser
from gfnet.cli.inputs import read_config
from gfnet.config import Config, Section, make_config, parse_assignment
from gfnet.errors import GfnetError

ROOT = Path(__file__).parent.parent


def config_of(*flags):
    return read_config(build_parser().parse_args(["train", "data.csv", "--out", "out", *map(str, flags)]))


def test_later_layers_win(tmp_path):
    file = tmp_path / "run.yaml"
    file.write_text("preset: deep-fusion\nseed: 1\nzero: 1\ncorpus: {heads: 2}\ntuning: {learning_rate: 1e-3}\n")
    config = config_of(
        "--config", file, "--seed", 2, "--zero", 3, "--epochs", 4, "--set", "zero=2", "corpus.fanout=null"
    )
    assert (config.seed, config.zero, config.corpus.heads, config.corpus.fanout) == (2, 2, 2, None)
    assert (config.tuning.epochs, config.tuning.learning_rate, config.tuning.batch_size) == (4, 1e-3, 5)
    assert config.training == Config().training
    assert config_of("--epochs", 4).training.epochs == 4


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("corpus.head=4", "unknown setting corpus.head"),
        ("corpus.heads=0", "corpus.heads=0"),
        ("training.learning_rate=.nan", "training.learning_rate"),
        ("views=encoder,words", "views='words'"),
        ("views=corpus,corpus", "named twice"),
        ("preset=slow", "choose from cographnet, deep-fusion, fast, full"),
        ("seed", "expected key=value"),
        ("seed=[", "cannot read"),
    ],
)
def test_bad_settings_are_named(assignment, message):
    with pytest.raises(GfnetError, match=re.escape(message)):
        make_config(parse_assignment(assignment))


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/*.yaml")), ids=lambda file: file.name)
def test_shipped_configs_are_valid(file):
    assert isinstance(config_of("--config", file), Config)


def test_the_manual_gives_every_setting_and_its_default():
    rows = re.findall(r"^\| `([a-z_.]+)` \| `(.*?)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    defaults, sections = {}, {key for key, value in Config() if isinstance(value, Section)}
    for key, value in Config().model_dump(mode="json").items():
        defaults |= {f"{key}.{name}": x for name, x in value.items()} if key in sections else {key: value}
    assert {key: yaml.safe_load(value) for key, value in rows} == defaults
