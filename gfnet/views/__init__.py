"""The views, each of which turns a document into class logits, and their fusion."""

from gfnet.views.base import View
from gfnet.views.corpus import CorpusView
from gfnet.views.encoder import EncoderView
from gfnet.views.lexical import LexicalView
from gfnet.views.sentence import SentenceView
from gfnet.views.word import WordView

VIEWS: dict[str, type[View]] = {
    "encoder": EncoderView,
    "corpus": CorpusView,
    "word": WordView,
    "sentence": SentenceView,
    "lexical": LexicalView,
}
