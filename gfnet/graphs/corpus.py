"""The document–keyword graph (deep fusion, eq. 6)."""

from dataclasses import dataclass

from scipy.sparse import csr_array

from gfnet.config import GraphSettings
from gfnet.corpus.keywords import Keywords, choose_keywords
from gfnet.corpus.tfidf import renumber
from gfnet.corpus.words import Vocabulary
from gfnet.graphs.pmi import positive_pmi
from gfnet.ragged import Ragged


@dataclass(frozen=True)
class CorpusGraph:
    """What each keyword hears: a row a keyword. The sampler adds the self-loops, of weight 1.

    A document hears the keywords of `keywords.links`, whether or not it is a training document.
    """

    keywords: Keywords
    from_documents: csr_array  # [keywords, documents] TF-IDF
    from_keywords: csr_array  # [keywords, keywords] PMI or cosine


def build_corpus_graph(documents: Ragged, vocabulary: Vocabulary, settings: GraphSettings) -> CorpusGraph:
    """With PMI edges, which the corpus view may then replace."""
    content = documents.where(vocabulary.is_content[documents.values])
    keywords = choose_keywords(content, settings)
    pmi = positive_pmi(renumber(content, keywords.words), len(keywords), settings.window, settings.neighbours)
    return CorpusGraph(keywords, keywords.links(content).T.tocsr(), pmi)
