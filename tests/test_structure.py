"""What the architecture promises: host and device code stay apart, and a view or a setting can change alone."""

import json
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.utils._pytree import tree_leaves

import gfnet.features
from gfnet import TextClassifier
from gfnet.config import BUILT_IN_VIEWS, make_config
from gfnet.errors import GfnetError
from gfnet.hardware.transfer import to_device
from gfnet.training.batches import BatchSampler
from gfnet.training.joint import JointModule
from gfnet.training.loader import Loader
from gfnet.training.old_names import current_name
from gfnet.views import VIEWS
from gfnet.views.base import SamplingContext
from gfnet.views.vote import fit_vote

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
VARIANTS = [
    *((name, {}) for name in BUILT_IN_VIEWS),
    ("corpus", {"layer": "gcn", "batch_sends": True}),
    ("sentence", {"bidirectional": False}),
]

WITHOUT_TORCH = """
import importlib, sys
import numpy as np

sys.modules["torch"] = None  # importing it now raises
for name in sys.argv[1:]:
    importlib.import_module(name)

from gfnet.data.ragged import Ragged
from gfnet.features.documents import Documents
from gfnet.features.word_graphs import WordFeatures, WordSpec

options = dict(width=4, candidate="tanh", steps=1, window=2, position_weights="none", alpha=0, places=False)
features = WordFeatures(WordSpec(classes=2, terms=3, **options), np.array([5, 7, 9]))
words = Ragged.of([[9, 6, 5], [7]])
batch = features.collate(Documents(words, words, np.zeros((2, 0)), words))
print(batch.words.tolist(), batch.graph.plan.by_target.neighbours.tolist())
"""


def test_the_features_import_and_collate_with_torch_blocked():
    modules = [module.name for module in pkgutil.iter_modules(gfnet.features.__path__, "gfnet.features.")]
    assert len(modules) > 10
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *modules], text=True, timeout=120)
    assert output.strip() == "[0, 2, 1] [1, 0]"


def assert_exports(network, inputs):
    """`torch.export` traces on tensors that have no values, so it refuses any use of NumPy and any read-back."""
    inputs = to_device(inputs, CPU)
    exported = torch.export.export(network, inputs).module()
    torch.testing.assert_close(exported(*inputs)[0], network(*inputs).logits)


def reference_module(name, settings, data):
    module = VIEWS[name](make_config({"kernels": "reference"}, {name: settings} if settings else {}), data)
    module.solve(data)
    return module


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_every_network_exports(data, name, settings):
    view = reference_module(name, settings, data).export()
    assert_exports(view.network, (view.features.collate(data.documents), data.documents.vectors))


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_every_training_module_exports(data, name, settings):
    module = reference_module(name, settings, data).eval()
    rows = np.arange(8)
    batch = module.collate(data.documents, SamplingContext(rows, rows, np.random.default_rng(0)))
    assert_exports(module, (batch, data.documents.vectors[rows]))


def test_the_vote_exports(data):
    vote = fit_vote(data, 20)
    assert_exports(vote.network, (vote.features.collate(data.documents), data.documents.vectors))


@pytest.mark.parametrize("name", ["encoder", "corpus", "word", "sentence"])
def test_an_exported_view_is_not_touched_by_more_training_and_draws_nothing(data, name):
    module = VIEWS[name](make_config(), data).train()
    generator = torch.get_rng_state()
    view = module.export()
    assert module.training
    assert torch.get_rng_state().equal(generator)

    before = view(data.documents).logits
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    assert view(data.documents).logits.equal(before)
    assert not module.export()(data.documents).logits.equal(before)


def test_steps_made_ahead_are_those_made_in_turn(data):
    config = make_config()
    module = JointModule({name: VIEWS[name](config, data) for name in ("corpus", "word", "sentence")}, data.task)
    loader = Loader(BatchSampler(data, [], config.training, seed=0), module)
    made = []
    for has_spare_core in (True, False):
        with mock.patch("gfnet.training.loader._has_spare_core", return_value=has_spare_core):
            made.append(list(loader.steps(epoch=1, skipped=1)))
    assert len(made[0]) == 7
    for ahead, in_turn in zip(*map(tree_leaves, made), strict=True):
        assert np.array_equal(ahead, in_turn)


def test_a_documents_graphs_are_built_once_for_all_epochs(data):
    from gfnet.features import word_graphs
    from gfnet.views import sentence

    config = make_config()
    with (
        mock.patch.object(word_graphs, "word_graphs", wraps=word_graphs.word_graphs) as words,
        mock.patch.object(sentence, "sentence_graphs", wraps=sentence.sentence_graphs) as sentences,
    ):
        module = JointModule({name: VIEWS[name](config, data) for name in ("word", "sentence")}, data.task)
        loader = Loader(BatchSampler(data, [], config.training, seed=0), module)
        assert sum(step.documents for epoch in (1, 2) for step in loader.steps(epoch)) == 2 * len(data.documents)
    for builder in (words, sentences):
        assert sum(len(call.args[0]) for call in builder.call_args_list) == len(data.documents)


def test_a_view_added_as_the_manual_says_trains_saves_and_loads(encoders, tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    texts = ["the " * words for words in (2, 3, 20, 30)] * 10
    texts = [f"{text} word{row}" for row, text in enumerate(texts)]
    labels = ["short", "short", "long", "long"] * 10
    new = ["goal " * 2, "goal " * 25]
    with mock.patch.dict(VIEWS), mock.patch("gfnet.config.fields._view_names", list(BUILT_IN_VIEWS)):
        exec(code, {"__name__": "builtins"})
        settings = {"folds": 1, "training.learning_rate": 0.1}
        model = TextClassifier(encoders=encoders, views="length", settings=settings).fit(texts, labels)
        assert model.predict(new).tolist() == ["short", "long"]
        model.save(tmp_path)
        np.testing.assert_allclose(
            TextClassifier.load(tmp_path).predict_proba(new), model.predict_proba(new), atol=1e-6
        )
    with pytest.raises(GfnetError, match="has the view 'length'"):
        TextClassifier.load(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"a_setting_that_is_gone": 1},
        {"corpus": {"heads": 3, "layer": "no longer offered", "gone": True}, "word": {"window": 9}, "window": 8},
        {"views": ["lexical"], "tune": True},
        {"encoders": 5, "training": None},
    ],
)
def test_the_recorded_settings_cannot_change_or_break_a_saved_model(trained, tmp_path, change):
    texts = ["Garlic soup in the oven. Not good today, people.", "comet orbit"]
    manifest = shutil.copytree(trained, tmp_path / "copy") / "gfnet.json"
    fields = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(fields | {"config": fields["config"] | change}))
    changed = TextClassifier.load(manifest.parent)
    assert np.array_equal(changed.predict_proba(texts), TextClassifier.load(trained).predict_proba(texts))

    changed.save(tmp_path / "again")
    assert json.loads((tmp_path / "again/gfnet.json").read_text())["config"] == fields["config"] | change


@pytest.mark.parametrize("name", ["encoder", "corpus", "word", "sentence"])
def test_every_parameter_of_a_released_view_has_a_place_in_todays_checkpoints(data, name):
    """Released models and checkpoints gave a view's parameters the same names."""
    released = load_file(ROOT / f"tests/released/format-1/tuned/model-1/{name}.safetensors")
    renamed = {current_name(f"exp_avg/views.{name}.{key}") for key in released}
    todays = {f"exp_avg/{key}" for key in JointModule({name: VIEWS[name](make_config(), data)}).trained}
    assert todays <= renamed
    assert {current_name(key) for key in todays} == todays
