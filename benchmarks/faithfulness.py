"""How far the predicted probability falls when the words that `explain` puts first are deleted, and random ones."""

import random
from pathlib import Path

import numpy as np

from benchmarks.timing import load_texts, parser_for, print_row, print_table
from gfnet.analysis.deletions import without
from gfnet.analysis.explain import explain
from gfnet.model.folder import load_model

DELETED, DRAWS = 3, 5


def main() -> None:
    parser = parser_for(__doc__, "mr")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=100)
    arguments, rng = parser.parse_args(), random.Random(0)
    model = load_model(arguments.model)
    print_table("corpus", "texts", f"the top {DELETED} words", f"{DELETED} at random", "ratio")
    for name in arguments.corpora:
        falls = []
        for text in rng.sample(load_texts(arguments.data, name, "test"), arguments.rows):
            found = explain(model, text)
            spans = [(word.start, word.end) for word in found.words]
            choices = [spans[:DELETED], *(rng.sample(spans, min(DELETED, len(spans))) for _ in range(DRAWS))]
            left = model.probabilities([without(text, sorted(own)) for own in choices])
            falls.append(found.probability - left[:, model.classes.index(found.label)])
        top, *drawn = np.mean(falls, axis=0)
        print_row(name, len(falls), top, np.mean(drawn), top / np.mean(drawn))


if __name__ == "__main__":
    main()
