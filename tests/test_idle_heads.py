"""A head to which the fusion gives no weight is not run, and its view can still be scored."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from gfnet.encoders.encoder import Encoder
from gfnet.model.folder import load_model
from gfnet.solvers.fusion import Fusion
from gfnet.views.base import View


@pytest.mark.parametrize("several", [False, True])
def test_a_head_that_only_adds_noise_weighs_nothing(several):
    rng = np.random.default_rng(0)
    truth, noise = 2 * rng.normal(size=(2, 3000, 1, 3))
    scores = (truth - 0.3 * noise)[:, 0]
    labels = (scores + rng.logistic(size=scores.shape) > 0).astype(np.int8)
    if not several:
        labels = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    logits = {"good": truth, "noisy": truth + noise}
    fusion = Fusion.fit(logits, labels)
    assert fusion.weights["noisy"] == [0]
    np.testing.assert_array_equal(fusion.scores(logits), fusion.scores({"good": truth}))
    alone = Fusion.fit({"noisy": logits["noisy"]}, labels).scores({"noisy": logits["noisy"]})
    np.testing.assert_allclose(fusion.opinions(logits)["noisy"], alone, rtol=0.01, atol=0.01)


@pytest.mark.parametrize(
    ("weights", "run"),
    [
        ({"corpus": [0.0, 1.0], "lexical": [1.0]}, {"VoteNetwork", "LexicalNetwork"}),
        ({"corpus": [1.0, 0.0], "encoder": [0.0, 1.0]}, {"CorpusNetwork", "EncoderNetwork"}),
        ({"word": [1.0], "lexical": [1.0]}, {"WordNetwork", "LexicalNetwork"}),
    ],
)
def test_prediction_runs_only_what_has_weight(trained, make_rows, weights, run):
    model = load_model(trained, "cpu")
    none = {name: [0.0] * len(own) for name, own in model.fusion.weights.items()}
    model = replace(model, fusion=replace(model.fusion, weights=none | weights))
    texts = [text for text, _ in make_rows(9, seed=1)]
    expected = model.fusion.probabilities(model.logits(texts))

    with (
        mock.patch.object(View, "__call__", autospec=True, side_effect=View.__call__) as views,
        mock.patch.object(Encoder, "sentence_sums", autospec=True, side_effect=Encoder.sentence_sums) as encoders,
    ):
        np.testing.assert_allclose(model.probabilities(texts), expected, atol=1e-12)
    assert {type(call.args[0].network).__name__ for call in views.call_args_list} == run
    assert encoders.called == ("word" not in weights)
