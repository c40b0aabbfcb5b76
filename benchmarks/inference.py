"""A `fast` model's predictions, all views included, beside sentence-transformers' `encode` alone."""

import random
from functools import partial
from pathlib import Path

from sentence_transformers import SentenceTransformer

from benchmarks.timing import load_texts, parser_for, print_header, race
from gfnet.model.folder import load_model


def main() -> None:
    parser = parser_for(__doc__, "mr", "ohsumed")
    parser.add_argument("--model", type=Path, required=True, help="a model folder with untuned encoders")
    parser.add_argument("--words", type=int, default=4000, help="about this many words make a large case")
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    peers = [SentenceTransformer(name) for name in model.config.encoders]
    for peer in peers:
        peer.max_seq_length = model.config.window  # so that both sides read the same tokens

    def encode(texts: list[str]) -> object:
        return [peer.encode(texts) for peer in peers]

    print_header("transformers", "sentence-transformers")
    for name in arguments.corpora:
        corpus = load_texts(arguments.data, name, "test")
        many = arguments.words * len(corpus) // sum(len(text.split()) for text in corpus)
        for count, rounds in ((1, 10 * arguments.rounds), (many, arguments.rounds)):
            texts = random.Random(0).sample(corpus, count)
            work = {"predict": model.probabilities, "embed": model.embed, "sentence-transformers": encode}
            race(f"{name}, {count:,} texts", {key: partial(call, texts) for key, call in work.items()}, rounds)


if __name__ == "__main__":
    main()
