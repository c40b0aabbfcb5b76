import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from gfnet import TextClassifier
from gfnet.cli.arguments import build_parser
from gfnet.cli.inputs import read_config
from gfnet.config import (
    Config,
    Section,
    changed_settings,
    default_parts,
    fields,
    make_config,
    parse_assignment,
    register_view_name,
    scale_to_parts,
    scaling,
)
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


def scaled_tuning(documents, *layers):
    return scale_to_parts(make_config({"preset": "full"}, *layers), documents).tuning


def test_the_batch_grows_with_the_parts_as_far_as_the_corpus_leaves_enough_steps():
    rng, alone = np.random.default_rng(0), Config().tuning
    for _ in range(200):
        parts, documents = int(2 ** rng.uniform(0, 9)), int(10 ** rng.uniform(1, 7))
        allowed = [size for size in range(64, 32 * parts + 1, 32) if documents / size >= scaling.LEAST_TUNING_STEPS]
        tuning = scaled_tuning(documents, {"parts": parts})
        assert tuning.batch_size == max(allowed, default=32)
        rate_growth = min(4, (tuning.batch_size / 32) ** 0.5)
        for rate in ("learning_rate", "encoder_learning_rate"):
            assert getattr(tuning, rate) == pytest.approx(rate_growth * getattr(alone, rate), rel=5e-3)
        assert scaled_tuning(documents) == scaled_tuning(documents, {"parts": 1}) == alone


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], (128, 1e-3, 7e-5)),
        (["tuning.encoder_learning_rate=3.5e-5"], (128, 1e-3, 3.5e-5)),
        (["tuning.batch_size=32"], (32, 5e-4, 3.5e-5)),
        (["tuning.batch_size=512"], (512, 5e-4, 3.5e-5)),
        (["preset=deep-fusion"], (5, 5e-5, 5e-5)),
    ],
)
def test_what_a_user_or_a_preset_sets_does_not_scale_and_recorded_settings_train_alike(assignments, expected):
    config = make_config({"preset": "full", "parts": 4}, *map(parse_assignment, assignments))
    used = scale_to_parts(config, 10**6)
    assert (used.tuning.batch_size, used.tuning.learning_rate, used.tuning.encoder_learning_rate) == expected
    recorded = Config.model_validate(used.model_dump(mode="json"))
    assert scale_to_parts(make_config(changed_settings(recorded)), 10**6).model_dump() == used.model_dump()


def test_the_views_batches_grow_only_where_they_are_spread_and_keep_their_rates():
    rng, alone = np.random.default_rng(0), Config()
    for _ in range(200):
        ranks, documents = int(2 ** rng.uniform(0, 9)), int(10 ** rng.uniform(3, 8))
        parts = default_parts(alone, ranks, documents)
        config = scale_to_parts(make_config({"parts": parts, "sentence": {"batch_size": 64}}), documents)
        growth = config.training.batch_size // 256
        assert parts == (ranks if documents >= 102_400 else 1)
        assert (growth > 1) == (parts > 1)
        assert growth == max([times for times in range(1, parts + 1) if documents / (256 * times) >= 200], default=1)
        sizes = [config.schedule_of(name).batch_size for name in ("corpus", "fusion", "word", "sentence")]
        assert sizes == [256 * growth, 256 * growth, 64 * growth, 64]
        assert rates_of(config) == rates_of(alone)
        assert scale_to_parts(make_config(changed_settings(config)), documents).model_dump() == config.model_dump()


@pytest.mark.parametrize(("settings", "parts"), [({}, 1), ({"tune": True}, 8), ({"spread": True}, 8)])
def test_a_small_corpus_has_several_parts_only_if_the_ranks_share_the_corpus_views_steps(settings, parts):
    assert default_parts(make_config(settings), ranks=8, documents=5000) == parts
