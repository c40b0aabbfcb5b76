import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.stats import ttest_rel

from gfnet.analysis.metrics import paired_interval
from gfnet.cli.main import main
from gfnet.comparison import trials, word2vec
from gfnet.comparison.ablations import ablations
from gfnet.comparison.word2vec import word_vectors
from gfnet.config import BUILT_IN_VIEWS, config_from, make_config
from gfnet.data.corpus import Corpus
from gfnet.data.split import make_split
from gfnet.features.words import Vocabulary
from gfnet.training.process_group import join_ranks

QUICK = ["--epochs", 2, "--set", "folds=1"]
needs_gensim = pytest.mark.skipif(find_spec("gensim") is None, reason="needs the extra `word2vec`")


@pytest.fixture(scope="module")
def noisy(write_csv, make_rows):
    """A quarter of the labels are wrong, so that models differ."""
    return [
        write_csv([(text, "food" if row % 4 == 0 else y) for row, (text, y) in enumerate(make_rows(90, seed))])
        for seed in (0, 1)
    ]


def test_the_table_matches_separate_runs_and_fits_each_view_once(gfnet, noisy, encoders, tmp_path, monkeypatch):
    fitted, fit = [], trials.fit
    monkeypatch.setattr(trials, "fit", lambda config, *rest: fitted.append(config.views) or fit(config, *rest))
    flags = [noisy[0], "--encoders", encoders, "--seed", 3, *QUICK]
    options = [
        "--test",
        noisy[1],
        "--seeds",
        1,
        "--no-baselines",
        "--ablations",
        "word-no-swiglu,no-corpus-view",
        "--json",
    ]
    table = json.loads(gfnet("compare", *flags, *options))["models"]
    assert fitted == [make_config().views[:-1], ("word",)]  # the last needs unlabelled texts

    gfnet("train", *flags, "word.candidate=tanh", "--out", tmp_path)
    scores = json.loads(gfnet("evaluate", tmp_path, noisy[1], "--json"))
    assert [table["word-no-swiglu"][key] for key in ("accuracy", "macro_f1")] == [
        scores["accuracy"],
        scores["macro_f1"],
    ]
    assert table["sentence view"]["macro_f1"] == scores["views"]["sentence"]["macro_f1"]
    assert table["GAT alone"]["accuracy"] != table["vote alone"]["accuracy"]
    assert table["fusion"]["fusion_gain_interval"] == [0, 0]


@needs_gensim
def test_the_printed_table(gfnet, train_file, tiny_encoder):
    flags = ["--encoders", tiny_encoder("bert"), "--against", tiny_encoder("xlnet"), "--seeds", 2]
    lines = gfnet("compare", train_file, *flags, *QUICK, "views=encoder,corpus").splitlines()
    accuracy = {line.split("  ")[0]: float(line.split("  ", 1)[1].split()[0]) for line in lines[3:-2]}
    alone = [f"{tiny_encoder(name)} alone" for name in ("bert", "xlnet")]
    fused = ["encoder view", "corpus view", "GAT alone", "vote alone"]
    fused += [*(f"fusion without {part}" for part in ("the GAT", "the vote", "graphs")), "fusion"]
    assert list(accuracy) == [
        "TF-IDF + SVM",
        "Word2Vec",
        "TextConvoNet",
        *alone,
        "encoders, no graph",
        "encoders + GCN",
        *fused,
    ]
    assert min(accuracy[name] for name in ("TF-IDF + SVM", "Word2Vec", "fusion")) > 80
    assert "24 test rows" in lines[0]
    assert lines[-1].startswith("Did the graphs help?")


@pytest.mark.parametrize("preset", ["fast", "full", "deep-fusion", "cographnet"])
def test_no_two_ablations_have_the_same_settings(preset):
    config = make_config({"preset": preset})
    models = [config, *ablations(config, ["all"]).values()]
    assert len({each.model_dump_json() for each in models}) == len(models) > 4


# The views whose logits each ablation of the default preset must change. It must leave the others' alone.
CHANGED_VIEWS = {
    "no-encoder-1": set(BUILT_IN_VIEWS) - {"lexical"},
    "no-encoder-2": set(BUILT_IN_VIEWS) - {"lexical"},
    **{f"no-{view}-view": {view} for view in BUILT_IN_VIEWS},
    "no-spreading": {"neighbours"},
    "gcn": {"corpus"},
    "no-vote": {"corpus"},
    "similarity-edges": {"corpus"},
    "word-no-swiglu": {"word"},
    "word-no-position": {"word"},
    "sentence-no-swiglu": {"sentence"},
    "sentence-no-position": {"sentence"},
    "sentence-no-bigru": {"sentence"},
    "fusion-joint": {"word", "sentence"},
    "fusion-word-frozen": {"sentence"},
    "fusion-sentence-frozen": {"word"},
}


@pytest.fixture(scope="module")
def whole_config(encoders):
    return config_from({"folds": 1}, {"encoders": encoders}, 2, [])


@pytest.fixture(scope="module")
def logits_under(make_rows):
    """Trains with a config on texts of three sentences, and gives each view's logits for other such texts."""
    rows = make_rows(225)
    texts = [" ".join(f"{text.capitalize()}." for text, _ in rows[row::75]) for row in range(75)]
    corpus = Corpus(texts[:60], [label for _, label in rows[:51]] + [None] * 9)

    def logits(config):
        with join_ranks(config) as ranks:
            split = make_split(corpus, config.held_out, config.seed)
            return trials.fit(config, split, ranks).model.logits(texts[60:])

    return logits


@pytest.fixture(scope="module")
def whole_logits(whole_config, logits_under):
    return logits_under(whole_config)


def test_every_ablation_is_trained_below(whole_config):
    assert ablations(whole_config, ["all"]).keys() == CHANGED_VIEWS.keys()


@pytest.mark.parametrize("name", CHANGED_VIEWS)
def test_an_ablation_changes_what_its_views_predict_and_nothing_else(name, whole_config, whole_logits, logits_under):
    ablated = logits_under(ablations(whole_config, [name])[name])
    unchanged = {view for view, logits in ablated.items() if np.allclose(logits, whole_logits[view], atol=1e-6)}
    assert whole_logits.keys() - unchanged == CHANGED_VIEWS[name]


def test_bad_options_are_named(gfnet, train_file):
    assert "choose from all, no-word-view" in gfnet(
        "compare", train_file, "--preset", "cographnet", "--ablations", "gcn", fails=True
    )
    assert "--seeds" in gfnet("compare", train_file, "--seeds", 0, fails=True)


def test_the_interval_is_the_paired_t_interval_and_widens_with_the_seeds_spread():
    first, second = np.random.default_rng(0).random((2, 1, 200)) < 0.7
    expected = ttest_rel(first[0].astype(float), second[0].astype(float)).confidence_interval()
    assert paired_interval(first, second)[1:] == pytest.approx(expected)
    gain, low, high = paired_interval(np.array([[1] * 50, [0] * 50]), np.zeros((2, 50)))
    assert low < 0 < gain == 0.5 < high


@needs_gensim
def test_word2vec_puts_words_of_a_topic_together(make_rows):
    vocabulary, words = Vocabulary.learn([text for text, _ in make_rows(300)])
    vectors = word_vectors(words, len(vocabulary), 0)
    unit = (vectors - vectors.mean(0)) / np.linalg.norm(vectors - vectors.mean(0), axis=1, keepdims=True)
    soup, garlic, comet = (unit[vocabulary.words.index(word)] for word in ("soup", "garlic", "comet"))
    assert soup @ garlic > 0.5 > soup @ comet


@needs_gensim
def test_word2vec_depends_on_its_seed_alone(make_rows):
    vocabulary, words = Vocabulary.learn([text for text, _ in make_rows(60)])
    first, again, other = (word_vectors(words, len(vocabulary), seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@needs_gensim
def test_word2vec_reads_a_long_text_to_its_end(monkeypatch):
    monkeypatch.setattr(word2vec, "MOST_EPOCHS", 20)
    start = " ".join(f"w{number}" for number in range(word2vec.LONGEST_PASSAGE))
    end = " ".join(f"soup{number % 20}" for number in range(1000))
    vocabulary, words = Vocabulary.learn([f"{start} {end}"])
    vectors = word_vectors(words, len(vocabulary), 0)
    assert np.linalg.norm(vectors[-1]) > 0.5  # an untrained vector's length is at most 0.1


def test_without_gensim_only_its_row_is_left_out(train_file, tiny_encoder, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gensim", None)
    flags = ["--encoders", tiny_encoder("bert"), "--seeds", 1, "--json", "-q", *QUICK, "views=encoder"]
    assert main(["compare", *map(str, [train_file, *flags])]) == 0
    out, err = capsys.readouterr()
    assert list(json.loads(out)["models"])[:3] == ["TF-IDF + SVM", "TextConvoNet", f"{tiny_encoder('bert')} alone"]
    assert "leaving out the Word2Vec baseline, which needs gensim" in err
