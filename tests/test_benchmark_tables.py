"""The manual's figures are those of the results file."""

from benchmarks.accuracy.experiments import keep_labels
from benchmarks.accuracy.results import RESULTS, ROOT, add_result, read_results
from benchmarks.accuracy.tables import MARKS, TABLES, with_tables
from gfnet.data.corpus import Corpus


def test_the_page_has_every_table_as_the_results_give_it():
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert sorted(marks[2] for marks in MARKS.finditer(page)) == sorted(TABLES)
    assert page == with_tables(page, read_results(RESULTS))


def test_a_result_is_added_to_the_earlier_ones(tmp_path):
    file = tmp_path / "results.json"
    for name, micro in (("sadness", 0.5), ("goemotions", 0.25)):
        add_result(file, f"f1/{name}", {"figures": {"micro_f1": micro, "macro_f1": 0.125}})
    page = with_tables("<!-- table: f1 -->\nold\n<!-- end -->", read_results(file))
    assert page.splitlines()[3:5] == ["| goemotions | 25.0 | 12.5 |", "| sadness | 50.0 | 12.5 |"]


def test_the_other_rows_lose_their_labels(make_rows):
    corpus = Corpus(*map(list, zip(*make_rows(30), strict=True)))
    labelled, others = keep_labels(corpus, 2, "each", seed=0)
    assert sorted(labelled.labels) == sorted(2 * ["food", "space", "sport"])
    assert others.labels == [None] * 24
    assert sorted([*labelled.texts, *others.texts]) == sorted(corpus.texts)
