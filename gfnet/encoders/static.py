"""Static word vectors, from a text file or from a model that is only a table of tokens' vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.torch import load_file
from tokenizers import Tokenizer

from gfnet.errors import GfnetError
from gfnet.features.word_vectors import read_word_vectors
from gfnet.hardware.memory import is_out_of_memory
from gfnet.progress import log

TABLE_NAMES = ("embeddings", "embedding.weight")  # in Model2Vec's files, and in sentence-transformers'


def load_word_vectors(source: str, words: Sequence[str]) -> np.ndarray:
    """The words' vectors, as float32 [words, width], with zeros for a word that the source lacks.

    Args:
        source: A GloVe or word2vec text file, or the Hugging Face name or the folder of a Model2Vec model.
            In such a model, a word's vector is the mean of its tokens'.
        words: In lower case.
    """
    if Path(source).exists() and not Path(source).is_dir():
        return read_word_vectors(Path(source), words)
    try:
        tokenizer, table = _load_model(source)
    except Exception as error:  # the hub, tokenizers and safetensors share no base class
        if is_out_of_memory(error):
            raise
        raise GfnetError(
            f"{source} is no file of word vectors, and does not load as a static model: {error}"
        ) from error

    unknown = getattr(tokenizer.model, "unk_token", None)
    unknown_id = None if unknown is None else tokenizer.token_to_id(unknown)
    vectors = np.zeros((len(words), table.shape[1]), np.float32)
    for row, word in enumerate(words):
        tokens = tokenizer.encode(word, add_special_tokens=False).ids
        known = [token for token in tokens if token != unknown_id]
        if known:
            vectors[row] = table[known].mean(0)

    found = np.count_nonzero(vectors.any(axis=1))
    if words and not found:
        raise GfnetError(f"{source} has a vector for none of the corpus's words")
    log.info("%s has vectors for %d of %d words", source, found, len(words))
    return vectors


def _load_model(source: str) -> tuple[Tokenizer, np.ndarray]:
    """A static model's tokenizer, and its vectors as float32 [tokens, width]."""
    from gfnet.encoders.pretrained import fetch_file  # takes seconds, and prediction may need nothing of transformers

    tensors = load_file(fetch_file(source, "model.safetensors"))
    names = [name for name in TABLE_NAMES if name in tensors]
    if not names:
        raise GfnetError("its weights are no table of vectors")
    table = tensors[names[0]].float().numpy()
    if "mapping" in tensors:  # tokens share the rows of a smaller table
        table = table[tensors["mapping"].numpy()]
    if "weights" in tensors:
        table = table * tensors["weights"].float().numpy()[:, None]

    tokenizer = Tokenizer.from_file(fetch_file(source, "tokenizer.json"))
    tokenizer.no_padding()
    if table.ndim != 2 or len(table) < tokenizer.get_vocab_size():
        raise GfnetError("it lacks vectors for some of its tokens")
    if not np.isfinite(table).all():
        raise GfnetError("some of its vectors are not finite")
    return tokenizer, table
