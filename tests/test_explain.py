import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

from gfnet.analysis import explain as explain_module
from gfnet.analysis.deletions import Remainders, without
from gfnet.analysis.explain import explain
from gfnet.analysis.report import calibration_bins, confusions
from gfnet.errors import GfnetError
from gfnet.features.words import segment, word_spans
from gfnet.model.folder import load_model
from gfnet.views.ensemble import gather_logits

TEXT = "  Today the SOUP, the garlic soup!\n\nA comet is ﬁne. People simmer butter."
HOSTILE = '<script>alert(1)</script><img src=x onerror="y"> $\\oops$ \x1b[2J'
texts = st.text(st.sampled_from([*"ab .!\n’好看😀ß", "\u200b"]), max_size=60)


@pytest.fixture(scope="module")
def model(trained):
    return load_model(trained)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src")) or name.startswith("on")]

    def handle_data(self, data):
        self.text += data

    def assert_inert(self):
        assert not {"script", "img", "link", "image"} & set(self.tags)
        assert all(link.startswith("#") for link in self.links)
        assert HOSTILE in self.text


def test_a_score_is_the_fall_in_log_odds_on_deletion(model):
    found = explain(model, TEXT)
    assert (found.label, found.exact) == ("food", True)
    assert found.probability == pytest.approx(model.probabilities([TEXT])[0, 0], abs=1e-5)
    assert [(word.text, word.start) for word in found.words if word.text.lower() == "soup"] == [
        ("SOUP", 12),
        ("soup", 29),
    ]
    for unit in (*found.words, *found.sentences):
        spans = sorted((word.start, word.end) for word in found.words if word.text.lower() == unit.text.lower())
        left = model.probabilities([without(TEXT, spans or [(unit.start, unit.end)])])[0, 0]
        assert unit.score == pytest.approx(logit(found.probability) - logit(left), abs=1e-3)
    assert found.strongest(-1)[0].text == explain(model, TEXT, "space").words[0].text == "comet"
    assert list(found.views) == list(model.views)
    assert {"soup", "comet"} < found.keywords.keys()
    assert 0 < sum(found.keywords.values()) < 1


def test_salience_is_the_same_for_every_class(model):
    first, second = ({word.start: word.salience for word in explain(model, TEXT, y).words} for y in ("food", "sport"))
    assert first == second
    assert first[8] is None
    assert 0 < first[12] < 1


@given(texts)
def test_offsets_point_into_the_original_and_the_pieces_add_up(model, text):
    spans = list(word_spans(text))
    assert [word for word, _ in spans] == segment(text)
    remainders = Remainders(model, text, [span for _, span in spans])
    for name, logits in gather_logits(model.run(remainders.whole)).items():
        np.testing.assert_allclose(logits, model.logits([text])[name], atol=1e-3)
    found = explain(model, text)
    assert all(text[unit.start : unit.end] == unit.text for unit in (*found.words, *found.sentences))
    assert "".join(piece for piece, _ in found.shaded()) == text


def test_a_long_text_is_encoded_once_and_its_clue_found(model, monkeypatch):
    text = " ".join(f"The w{number} of people." for number in range(500)) + " Comet orbit nebula."
    monkeypatch.setattr(type(model), "logits", None)
    found = explain(model, text, "space")
    assert not found.exact
    assert {word.text for word in found.strongest(1)} > {"Comet", "orbit", "nebula"}
    assert found.sentences[0].end == len(text)
    monkeypatch.setattr(explain_module, "MAX_CHARACTERS", 100)
    with pytest.raises(GfnetError, match="past the limit of 100"):
        explain(model, text)


def test_the_command_in_a_terminal_as_json_and_as_a_page(gfnet, trained, tmp_path, monkeypatch):
    text = f"garlic soup {HOSTILE}"
    assert json.loads(gfnet("explain", trained, text, "--json"))["words"][0]["end"] in (6, 11)
    assert "\x1b" not in gfnet("explain", trained, text, "--html", tmp_path / "page.html")
    Page(tmp_path / "page.html").assert_inert()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = gfnet("explain", trained, text)
    assert "msoup\x1b[0m" in coloured
    assert "\x1b[2J" not in coloured


def test_the_report_has_every_part_and_keeps_text_as_text(gfnet, trained, write_csv, make_rows, tmp_path):
    data = write_csv([*make_rows(40, 1), (f"garlic soup {HOSTILE}", "space"), *[("goal", HOSTILE)] * 3])
    gfnet("report", trained, data, "-o", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    page.assert_inert()
    assert (page.tags.count("svg"), page.tags.count("h2")) == (5, 9)
    assert f"{100 * json.loads(gfnet('evaluate', trained, data, '--json'))['accuracy']:.1f}%accuracy" in page.text
    assert str(trained.parent) not in page.text


def test_a_report_on_one_row_and_the_plainest_model(gfnet, train_file, write_csv, tmp_path):
    gfnet("train", train_file, "--out", tmp_path, "--set", "views=lexical")
    gfnet("report", tmp_path, write_csv([("", "food"), ("soup", "")]), "-o", tmp_path / "report.html")
    assert "Confusion matrix" in Page(tmp_path / "report.html").text


def test_confusions_and_calibration_on_paper():
    pairs = confusions(["a", ("a", "b"), ("b",), ()], ["b", ("a", "c"), (), ("c",)])
    assert pairs == dict.fromkeys([("a", "b"), ("a", "a"), ("b", "c"), ("b", None), (None, "c")], 1)
    bins = calibration_bins(np.array([0.55, 0.9, 1.0]), np.array([True, False, True]))
    assert bins == [(0.55, 1, 1), (0.95, 0.5, 2)]
