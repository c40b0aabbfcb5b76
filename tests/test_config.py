import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from gfnet import TextClassifier
from gfnet.cli.arguments import build_parser
from gfnet.cli.inputs import read_config
from gfnet.config import Config, Section, changed_settings, fields, make_config, parse_assignment, register_view_name
from gfnet.config.page import with_current_tables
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
        ("views=encoder,words", "views='words': unknown view; choose from encoder, corpus, word, sentence, lexical"),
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


def test_the_manuals_tables_are_current():
    page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    assert page == with_current_tables(page), "run `make docs`"


def rates_of(config):
    return [config.schedule_of(view).learning_rate for view in ("corpus", "word", "sentence")]


@pytest.mark.parametrize(
    ("assignments", "rates"),
    [
        ([], [5e-3, 5e-3, 1.5e-3]),
        (["preset=cographnet", "training.epochs=2"], [5e-3, 5e-3, 1.5e-3]),
        (["training.learning_rate=0.01"], [0.01, 0.01, 0.01]),
        (["training.learning_rate=5e-3"], [5e-3, 5e-3, 5e-3]),
        (["training.learning_rate=1.5e-3", "word.width=8"], [1.5e-3, 1.5e-3, 1.5e-3]),
        (["word.learning_rate=0.002", "training.learning_rate=0.01"], [0.01, 0.002, 0.01]),
        (["training.learning_rate=0.01", "sentence.learning_rate=1.5e-3"], [0.01, 0.01, 1.5e-3]),
    ],
)
def test_a_users_learning_rate_reaches_the_views_that_they_gave_none(assignments, rates):
    config = make_config(*map(parse_assignment, assignments))
    assert rates_of(config) == rates
    assert make_config(changed_settings(config)).word == config.word
    assert rates_of(make_config(changed_settings(config))) == rates


def test_a_rate_in_a_file_counts_as_the_users(tmp_path):
    file = tmp_path / "run.yaml"
    file.write_text("word: {learning_rate: 0.002}\n")
    assert rates_of(config_of("--config", file, "--set", "training.learning_rate=0.01")) == [0.01, 0.002, 0.01]
    file.write_text("training: {learning_rate: 0.02}\n")
    assert rates_of(config_of("--config", file, "--epochs", 2)) == [0.02, 0.02, 0.02]


def test_recorded_settings_keep_their_rates():
    recorded = Config.model_validate({"training": {"learning_rate": 0.01}})
    assert rates_of(make_config(changed_settings(recorded))) == [0.01, 5e-3, 1.5e-3]
    shared = make_config({"training": {"learning_rate": 0.01}})
    assert changed_settings(shared) == {"training": {"learning_rate": 0.01}}


def test_a_registered_view_can_be_named_and_follows_the_training_schedule(monkeypatch):
    monkeypatch.setattr(fields, "_view_names", list(fields.BUILT_IN_VIEWS))
    with pytest.raises(GfnetError, match="unknown view"):
        make_config({"views": "lexical,length"})
    register_view_name("length")
    config = make_config({"views": "lexical,length", "training": {"epochs": 2}})
    assert config.views == ("lexical", "length")
    assert config.schedule_of("length") == config.training


@pytest.mark.parametrize("name", ["", "a,b", "../up", "fusion"])
def test_a_name_that_would_be_misread_is_refused(name):
    with pytest.raises(ValueError, match=re.escape(repr(name))):
        register_view_name(name)


@pytest.mark.parametrize(("assignments", "refusal"), [([], None), (["word.learning_rate=0.02"], "word.learning_rate")])
def test_a_released_checkpoint_resumes_with_the_rates_that_it_had(gfnet, tmp_path, monkeypatch, assignments, refusal):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/format-1", tmp_path / "copy"))
    # What the release wrote when it was given training.learning_rate=0.01.
    file = Path("checkpoint/checkpoints/00000002/run.json")
    run = json.loads(file.read_text())
    run["identity"]["the setting training.learning_rate"] = 0.01
    file.write_text(json.dumps(run))

    arguments = json.loads(Path("expected.json").read_text())["checkpoint"]["arguments"]
    command = ["train", *arguments, "training.learning_rate=0.01", *assignments, "--out", "checkpoint", "--resume"]
    if refusal:
        assert f"{refusal} changed from 0.005 to 0.02" in gfnet(*command, fails=True)
        return
    gfnet(*command)
    settings = TextClassifier.load("checkpoint").settings
    assert rates_of(make_config(settings)) == [0.01, 5e-3, 1.5e-3]
