"""Encodes each line of input, a JSON list of texts, with sentence-transformers' ONNX back end."""

import json
import sys

from sentence_transformers import SentenceTransformer

if __name__ == "__main__":
    peers = [SentenceTransformer(name, backend="onnx") for name in sys.argv[1:]]
    for line in sys.stdin:
        for peer in peers:
            peer.max_seq_length = 512
            peer.encode(json.loads(line))
        print("done", flush=True)
