"""The readings on which the papers' presets depend, and runs that were started under their earlier ones."""

import json

import numpy as np
import pytest
import torch

from gfnet.cli.main import main
from gfnet.config import make_config
from gfnet.features.keyword_links import CorpusSpec
from gfnet.training.resuming import with_saved_defaults
from gfnet.views import VIEWS
from gfnet.views.gat import TwoLayerGAT
from tests.helpers import logged_steps, sigterm_after, training_logits
from tests.test_views import EXACT, dense_gat

NEW_SETTINGS = ["graph.tfidf_norm", "corpus.gains", "word.english_vectors", "word.readout_width"]
FORMER_SETTINGS = {
    "deep-fusion": ["graph.tfidf_norm=l2", "corpus.gains=null", "corpus.edge_weights=false", "corpus.dropout=0.3"],
    "cographnet": ["word.english_vectors=null", "word.readout_width=null"],
}


def test_under_l1_a_documents_keywords_weigh_as_much_as_itself(data):
    modules = [VIEWS["corpus"](make_config({"graph": {"tfidf_norm": norm}}), data) for norm in ("l1", "l2")]
    l1, l2 = (module.export().features.keywords.links(data.documents.words).toarray() for module in modules)
    np.testing.assert_allclose(l1[:-1], l2[:-1] / l2[:-1].sum(1, keepdims=True), rtol=1e-6)
    assert not l1[-1].any()  # the empty text


def test_under_l1_training_and_prediction_are_the_network_on_the_whole_graph(data):
    config = make_config({"graph": {"tfidf_norm": "l1"}, "corpus": EXACT | {"gains": [1, 1]}})
    module, rows = VIEWS["corpus"](config, data), np.array([7, 30, 2])
    expected = dense_gat(module, data)
    torch.testing.assert_close(training_logits(module, data, rows), expected[rows], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(module.export()(data.documents).logits[:, 0], expected, rtol=1e-4, atol=1e-4)


def test_each_layer_starts_at_its_gain():
    torch.manual_seed(0)
    sizes = {"classes": 50, "widths": [100], "heads": 8, "hidden_width": 32, "output_width": 64}
    gat = TwoLayerGAT(CorpusSpec(layer="gat", edge_weights=True, places=False, **sizes), None)
    gat.initialise(0.5, 2)
    scales = [
        gat.first_projection(torch.randn(200, 100)).std(),
        gat.second_projection(torch.randn(200, 256)).view(200, 8, 64).mean(1).std(),
        gat.head(torch.randn(200, 64)).std(),
    ]
    assert [scale.item() for scale in scales] == pytest.approx([0.5, 2, 1], rel=0.05)


def test_the_presets_gains_reach_the_network(data):
    gat = VIEWS["corpus"](make_config({"preset": "deep-fusion"}), data).gat
    assert gat.second_projection.weight.std().item() == pytest.approx(2 * (8 / 256) ** 0.5, rel=0.05)


@pytest.mark.parametrize("preset", FORMER_SETTINGS)
def test_a_run_goes_on_under_the_preset_that_started_it(preset, write_csv, make_rows, encoders, tmp_path):
    def command(out, *settings):
        flags = ["--out", str(tmp_path / out), "--preset", preset, "--encoders", encoders, "--epochs", "1", "-q"]
        return ["train", str(rows), *flags, "--set", "refit=false", *settings]

    rows = write_csv(make_rows(45))
    assert main(command("unbroken", *FORMER_SETTINGS[preset])) == 0
    with sigterm_after(2):
        assert main(command("broken", *FORMER_SETTINGS[preset])) == 143
    today = make_config({"preset": preset})
    assert with_saved_defaults(today, tmp_path / "broken") == today  # this version's user chose those settings

    [file] = (tmp_path / "broken/checkpoints").glob("*/run.json")
    run = json.loads(file.read_text())
    for setting in NEW_SETTINGS:
        del run["identity"][f"the setting {setting}"]
    file.write_text(json.dumps(run))
    assert main([*command("broken"), "--resume"]) == 0
    broken, unbroken = ([step["loss"] for step in logged_steps(tmp_path / out)] for out in ("broken", "unbroken"))
    assert broken == unbroken


def test_an_earlier_cographnet_run_keeps_its_epochs_and_features(tmp_path):
    (tmp_path / "checkpoints/00000001").mkdir(parents=True)
    (tmp_path / "checkpoints/latest").write_text("00000001")
    run = {"format_version": 4, "identity": {"the setting training.epochs": 60}}
    (tmp_path / "checkpoints/00000001/run.json").write_text(json.dumps(run))
    config = with_saved_defaults(make_config({"preset": "cographnet"}), tmp_path)
    assert config.training.epochs == 60
    assert config.word.vectors_for("en") is None
    assert with_saved_defaults(make_config(), tmp_path).training.epochs == make_config().training.epochs
