"""Scores a model's embeddings beside its untrained encoders' vectors, by 10 nearest neighbours and a linear probe."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from gfnet.encoders.stack import EncoderStack
from gfnet.io.read import read_corpus
from gfnet.model.folder import load_model


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder")
    parser.add_argument("train", help="the rows that it was trained on")
    parser.add_argument("test")
    arguments = parser.parse_args()
    model, train, test = load_model(arguments.model), *(read_corpus(each) for each in (arguments.train, arguments.test))
    texts, stock = train.texts + test.texts, EncoderStack.load(model.config.encoders, model.config).to(model.device)
    parts = stock.encode(texts, cached=True, sentences=False).vectors.split(stock.widths, dim=1)
    kinds = {
        "untrained encoders": np.hstack([normalize(part.numpy()) for part in parts]),
        "embed": model.embed(texts, cached=not model.config.tune),
    }
    print("| vectors | 10 nearest neighbours | linear probe |\n|---|--:|--:|")
    for name, vectors in kinds.items():
        known, new = np.split(normalize(vectors), [len(train)])
        probe = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, max_iter=300, scoring="accuracy")
        judges = KNeighborsClassifier(10, metric="cosine"), probe
        scores = (judge.fit(known, train.labels).score(new, test.labels) for judge in judges)
        print(f"| {name} |", " | ".join(f"{100 * score:.1f}" for score in scores), "|")


if __name__ == "__main__":
    main()
