"""The names that checkpoints of formats 1 and 2 gave the views' parameters."""

import re

# How a name went on after `views.`, and how it goes on now. No old beginning is also a new one.
RENAMED = {
    "encoder.heads.": "encoder.network.heads.",
    "corpus.first.": "corpus.gat.first_projection.",
    "corpus.first_attention.": "corpus.gat.first_layer.",
    "corpus.second.": "corpus.gat.second_projection.",
    "corpus.second_attention.": "corpus.gat.second_layer.",
    "corpus.head.": "corpus.gat.head.",
    "corpus.placed.": "corpus.gat.position_bias.",
    "corpus.learned.": "corpus.keyword_vectors.",
    "word.project.": "word.projection.",
    "word.learned.": "word.word_vectors.",
    "word.placed.": "word.gnn.position_vectors.",
    "word.cell.": "word.gnn.cell.",
    "word.readout.": "word.gnn.readout.",
    "word.head.": "word.gnn.head.",
    "sentence.project.": "sentence.network.projection.",
    "sentence.gru.": "sentence.network.gru.",
    "sentence.readout.": "sentence.network.readout.",
    "sentence.head.": "sentence.network.head.",
}


def current_name(name: str) -> str:
    """Today's name of a checkpoint's tensor. A resumed run may hold files of several formats, so any name will do."""
    return re.sub(r"(?<=\bviews\.)\w+\.\w+\.", lambda match: RENAMED.get(match[0], match[0]), name, count=1)
