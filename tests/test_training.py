import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet.analysis.metrics import score_model
from gfnet.config import Schedule, make_config
from gfnet.data.corpus import Corpus
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.model.folder import load_model, save_model
from gfnet.training.batches import interleave, split_evenly
from gfnet.training.fit import Trainer
from gfnet.training.fit import fit as fit_model
from gfnet.training.schedule import rate_factor

QUICK = {
    "precision": "fp32",
    "folds": 1,
    "training": {"epochs": 3},
    "tuning": {"epochs": 3, "batch_size": 16, "learning_rate": 5e-3, "encoder_learning_rate": 2e-3},
}
LONGER = {"epochs": 8}
CPU = torch.device("cpu")


def corpus_of(rows):
    return Corpus([text for text, _ in rows], [label for _, label in rows])


@pytest.fixture
def fit(encoders, make_rows):
    def fitted(*layers, rows=None, valid=None):
        split = make_split(corpus_of(rows or make_rows(120)), 0.1, 0, valid and corpus_of(valid))
        return fit_model(make_config(QUICK, {"encoders": encoders}, *layers), split, Ranks(CPU)), split

    return fitted


@pytest.mark.parametrize("preset", ["fast", "full", "deep-fusion", "cographnet"])
def test_each_preset_learns_and_is_saved_whole(fit, make_rows, preset, tmp_path):
    (model, held_out_logits, *_), split = fit({"preset": preset, "refit": False, "training": LONGER, "tuning": LONGER})
    test = corpus_of(make_rows(60, seed=1))
    scores = score_model(model, model.logits(test.texts), test.labels)
    assert list(scores["views"]) == [view for view in model.config.views if view != "neighbours"]  # all have labels
    scores["views"].pop("names", None)  # it learns nothing, and these encoders are random
    assert min(view["accuracy"] for view in (scores, *scores["views"].values())) > 0.8

    save_model(model, tmp_path)
    for name, logits in load_model(tmp_path, CPU).logits(split.held.texts).items():
        np.testing.assert_allclose(logits, held_out_logits[name], atol=1e-4)


@pytest.mark.parametrize(
    ("frozen", "moved"), [(None, [True] * 3), (0, [False, True, True]), (0.5, [False, False, True])]
)
def test_the_gat_alone_tunes_both_encoders(fit, frozen, moved):
    model = fit({"preset": "full", "views": "corpus", "tuning": {"epochs": 1, "frozen": frozen}})[0].model
    names = ["embeddings.word_embeddings.weight", *(f"encoder.layer.{i}.output.dense.weight" for i in (0, 1))]
    for tuned, stock in zip(
        model.encoders.members, EncoderStack.load(model.config.encoders, model.config).members, strict=True
    ):
        assert [not tuned.model.get_parameter(name).equal(stock.model.get_parameter(name)) for name in names] == moved


@pytest.mark.parametrize("architecture", ["t5", "xlnet"])
def test_a_padded_architecture_tunes_and_reloads(fit, tiny_encoder, architecture, tmp_path):
    (model, *_), split = fit({"preset": "full", "encoders": tiny_encoder(architecture), "tuning": {"epochs": 1}})
    save_model(model, tmp_path)
    np.testing.assert_allclose(
        load_model(tmp_path, CPU).embed(split.held.texts), model.embed(split.held.texts), atol=1e-6
    )


def test_held_out_texts_shape_nothing_but_the_fusion(fit, make_rows):
    one_epoch = {"preset": "full", "tuning": {"epochs": 1}, "training": {"epochs": 1}}
    first, second = (
        fit(one_epoch, valid=[("novel " + t, y) for t, y in make_rows(9, seed)])[0].model for seed in (1, 2)
    )
    assert "novel" not in first.vocabulary.words
    assert np.array_equal(first.embed(["goal soup"]), second.embed(["goal soup"]))


def test_a_refit_wastes_no_row_but_leaves_the_users_own_held_out_rows_alone(fit, make_rows):
    rows = [(f"{text} word{row // 2}", label) for row, (text, label) in enumerate(make_rows(30))]
    model = fit(rows=rows)[0].model
    assert {f"word{pair}" for pair in range(15)} < set(model.vocabulary.words)
    assert model.ensemble.vote.spec.voters == 30
    assert fit(rows=rows[:24], valid=rows[24:])[0].model.ensemble.vote.spec.voters == 24


def test_a_refit_after_tuning_adds_the_held_out_rows_and_keeps_what_was_tuned(fit, make_rows):
    rows = [(f"{text} word{row}", label) for row, (text, label) in enumerate(make_rows(30))]
    settings = {"preset": "full", "folds": 5, "tuning": {"epochs": 1}}
    (plain, *_), split = fit(settings, {"refit": False}, rows=rows)
    refitted = fit(settings, rows=rows)[0]
    assert len(refitted.held_out_targets) == len(split.held)
    assert [own.ensemble.vote.spec.voters for own in (plain, refitted.model)] == [len(split.train), 30]
    assert refitted.model.views["lexical"].spec.terms > plain.views["lexical"].spec.terms
    before, after = (own.logits(["goal soup"]) for own in (plain, refitted.model))
    np.testing.assert_allclose(after["encoder"], before["encoder"], atol=1e-5)
    np.testing.assert_allclose(after["corpus"][:, 0], before["corpus"][:, 0], atol=1e-5)


def test_tuning_and_training_through_the_fusion_go_together_without_a_refit(fit):
    settings = {"preset": "full", "tuning": {"epochs": 1}, "fusion": {"train": "corpus,word", "epochs": 1}}
    fitted, split = fit(settings)
    assert fitted.model.ensemble.vote.spec.voters == len(split.train)


def test_fifty_rows_are_cross_fitted_and_random_labels_earn_no_confidence(fit, make_rows):
    labels = np.random.default_rng(0).permutation(["a", "b"] * 25)
    fitted, _ = fit({"folds": 5}, rows=[(text, str(y)) for (text, _), y in zip(make_rows(50), labels, strict=True)])
    assert len(fitted.held_out_targets) == len(fitted.held_out_logits["word"]) >= 20
    assert fitted.model.probabilities([text for text, _ in make_rows(60, seed=1)]).max(1).mean() < 0.7


def test_77_classes_are_calibrated_and_the_fusion_keeps_up_with_its_best_view(fit):
    def rows(each, seed):
        """A text has three clues, each of which names its class half of the time."""
        rng, labels = np.random.default_rng(seed), np.repeat(np.arange(77), each)
        clues = np.where(rng.random((len(labels), 3)) < 0.5, labels[:, None], rng.integers(77, size=(len(labels), 3)))
        names = [f"{chr(97 + number // 9)}{chr(97 + number % 9)}x" for number in range(77)]
        return [(" ".join(names[clue] for clue in own), str(y)) for own, y in zip(clues, labels, strict=True)]

    model, test = fit(rows=rows(20, 0), valid=rows(20, 2))[0].model, corpus_of(rows(20, 1))
    scores, chances = score_model(model, model.logits(test.texts), test.labels), model.probabilities(test.texts)
    np.testing.assert_allclose(chances.sum(1), 1)
    assert chances.max(1).mean() == pytest.approx(scores["accuracy"], abs=0.06)
    assert scores["accuracy"] > max(view["accuracy"] for view in scores["views"].values()) - 0.02


@pytest.mark.parametrize("trained", ["word", "word,sentence"])
def test_training_through_the_fusion_moves_only_the_named_views(fit, trained):
    plain, further = (
        fit({"preset": "cographnet", "refit": False}, own)[0].model for own in ({}, {"fusion": {"train": trained}})
    )
    heads = {"word": "gnn.head.weight", "sentence": "head.weight"}
    moved = [
        name
        for name, head in heads.items()
        if not plain.views[name].tensors[head].equal(further.views[name].tensors[head])
    ]
    assert moved == trained.split(",")


def test_the_word_view_on_a_file_of_vectors_needs_no_encoder(fit, make_rows, tmp_path):
    topics = {word: label for text, label in make_rows(99) for word in text.split()}
    lines = [f"{word} {int(topic == 'food')} {int(topic == 'sport')}" for word, topic in topics.items()]
    (tmp_path / "glove.txt").write_text("\n".join(lines))
    settings = {"views": "word", "encoders": "no/such-encoder", "word": {"vectors": str(tmp_path / "glove.txt")}}
    save_model(fit(settings)[0].model, tmp_path)
    (tmp_path / "glove.txt").unlink()
    assert load_model(tmp_path).probabilities(["garlic soup", "comet orbit"]).argmax(1).tolist() == [0, 1]


def test_unlabelled_rows_join_the_graph(fit, make_rows):
    model = fit(rows=[*make_rows(30), ("zebra goal", None), ("zebra match", None)])[0].model
    assert model.classes == ["food", "space", "sport"]
    assert model.vocabulary.words.index("zebra") in model.views["corpus"].features.words


@pytest.mark.parametrize("preset", ["fast", "full"])
@pytest.mark.parametrize(
    "texts", [["one", "two", "three", "four"], [".", ",", ";", ":"]], ids=["no keywords", "no words"]
)
def test_the_least_corpus_trains(fit, preset, texts, tmp_path):
    model = fit({"preset": preset}, rows=list(zip(texts, "aabc", strict=True)))[0].model
    save_model(model, tmp_path)
    np.testing.assert_allclose(load_model(tmp_path).probabilities(["one", ""]).sum(1), 1)


def test_the_lexical_view_alone_needs_no_encoder(fit, tmp_path):
    save_model(fit({"views": "lexical", "encoders": "no/such-encoder"})[0].model, tmp_path)
    model = load_model(tmp_path)
    assert model.classes[model.probabilities(["garlic soup"]).argmax()] == "food"


def test_the_best_epoch_is_kept_and_patience_stops(fit, monkeypatch):
    losses, weights = iter([0.9, 0.5, 0.7, 0.6, 0.1]), []

    def validate(self, module, fold):
        weights.append(module.members["corpus"].gat.head.weight.detach().clone())
        return 1.0, next(losses)

    monkeypatch.setattr(Trainer, "validate", validate)
    model = fit({"views": "corpus", "refit": False, "training": {"epochs": 5, "patience": 2}})[0].model
    kept = model.views["corpus"].network.gat.head.weight
    assert [kept.equal(each) for each in weights] == [False, True, False, False]


@pytest.mark.parametrize(
    ("accuracies", "decay", "epoch"),
    [((0.9, 0.5, 0.85), True, 3), ((0.9, 0.85, 0.8), True, 2), ((0.9, 0.5, 0.9), False, 1)],
)
def test_under_a_falling_rate_tuning_keeps_the_last_epoch_within_chance_of_the_best(
    fit, monkeypatch, accuracies, decay, epoch
):
    scores, weights = zip(accuracies, (0.2, 0.3, 0.4), strict=True), []

    def validate(self, module, fold):
        weights.append(module.members["encoder"].network.heads[0].weight.detach().clone())
        return next(scores)

    monkeypatch.setattr(Trainer, "validate", validate)
    (model, *_), split = fit({"preset": "full", "views": "encoder", "tuning": {"decay": decay}})
    assert len(split.held) == 12  # so the standard error of 0.9 is 0.087
    assert [model.views["encoder"].network.heads[0].weight.equal(each) for each in weights].index(True) == epoch - 1


def test_a_diverging_run_names_its_step(fit):
    with pytest.raises(GfnetError, match=r"the loss became nan at step \d"):
        fit({"training": {"learning_rate": 1e30}})


def test_the_same_seed_gives_the_same_files(train_file, encoders, tmp_path):
    def files(hash_seed):
        out = tmp_path / hash_seed
        command = [sys.executable, "-m", "gfnet", "train", train_file, "--out", out, "--encoders", encoders, "-q"]
        environment = {"PYTHONHASHSEED": hash_seed, "GFNET_CACHE": f"{out}-cache", "CUDA_VISIBLE_DEVICES": ""}
        subprocess.run(
            [*command, "--preset", "full", "--epochs", "1"], env=os.environ | environment, check=True, timeout=300
        )
        return {path.relative_to(out): path.read_bytes() for path in out.glob("model-1/**/*") if path.is_file()} | {
            "manifest": (out / "gfnet.json").read_bytes()
        }

    assert files("1") == files("2")


@given(st.lists(st.integers(1, 500), min_size=1, max_size=40).map(np.array), st.integers(1, 8))
def test_dealing_is_complete_and_balanced(costs, count):
    hands = split_evenly(costs, count)
    assert sorted(np.concatenate(hands)) == list(range(len(costs)))
    assert np.ptp([costs[hand].sum() for hand in hands]) <= costs.max()


def test_the_rate_rises_then_falls():
    factors = [rate_factor(Schedule(warmup=0.4), step, 5) for step in range(1, 6)]
    assert factors == pytest.approx([0.5, 1, 0.75, 0.5, 0.25])
    assert rate_factor(Schedule(warmup=0, decay=False), 5, 5) == 1


@given(st.lists(st.integers(0, 4), min_size=1, max_size=200).map(np.array), st.integers(1, 9))
def test_each_step_gets_its_share_of_each_part(part_of, steps):
    order = interleave(np.arange(len(part_of)), part_of, 5)
    assert sorted(order) == list(range(len(part_of)))
    for rows in np.array_split(order, steps):
        shares = np.bincount(part_of, minlength=5) * len(rows) / len(part_of)
        assert np.abs(np.bincount(part_of[rows], minlength=5) - shares).max() <= 3


def test_tuning_renews_the_vectors_of_unlabelled_documents_for_validation(fit, make_rows, monkeypatch):
    gaps, validate = [], Trainer.validate

    def watched(self, module, fold):
        scores = validate(self, module, fold)
        stored = fold.data.bank.vectors[fold.data.partition.position_of[0]]
        now = self.corpus.encoders.encode(["zebra goal"]).vectors[0]
        now, untuned = fold.data.bank.normalise(torch.stack([now, torch.tensor(fold.data.documents.vectors[0])]))
        gaps.append([float((now - other).norm()) for other in (stored, untuned)])
        return scores

    monkeypatch.setattr(Trainer, "validate", watched)
    fit({"preset": "full", "views": "corpus", "parts": 2}, rows=[("zebra goal", None), *make_rows(30)])
    assert len(gaps) == 3
    assert all(renewed < 1e-5 < 1e-2 < untuned for renewed, untuned in gaps)
