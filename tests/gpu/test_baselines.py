from gfnet.comparison import textconvonet
from gfnet.data.corpus import Corpus
from gfnet.hardware import choose_device
from tests.gpu.driver import on_gpu


def test_textconvonet_trains_on_the_device(make_rows, monkeypatch):
    monkeypatch.setattr(textconvonet, "MOST_ROUNDS", 2)
    texts, labels = map(list, zip(*make_rows(60), strict=True))
    with on_gpu():
        answers = textconvonet.predict_by_textconvonet(Corpus(texts, labels), texts[:6], 0, choose_device("cuda"))
    assert answers == labels[:6]
