"""What a user would otherwise run to train encoders with a graph: transformers and PyTorch Geometric."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from gfnet.config import GraphSettings
from gfnet.features.chunks import ChunkedCorpus
from gfnet.graphs.corpus import build_corpus_graph


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" or any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def best_precision(device: torch.device) -> torch.autocast:
    """bf16 wherever the hardware has it, and otherwise fp32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device))


class Padded(nn.Module):
    """Stock encoders with SDPA, mean-pooled, under a linear head. A batch is padded to its longest text."""

    def __init__(self, sources: Sequence[str], classes: int) -> None:
        super().__init__()
        self.tokenizers = [AutoTokenizer.from_pretrained(source) for source in sources]
        options = {"attn_implementation": "sdpa", "add_pooling_layer": False}
        self.encoders = nn.ModuleList(AutoModel.from_pretrained(source, **options) for source in sources)
        self.head = nn.Linear(sum(encoder.config.hidden_size for encoder in self.encoders), classes)

    def tokenize(self, texts: Sequence[str], multiple: int | None = None) -> list[dict[str, Tensor]]:
        options = {"padding": True, "truncation": True, "pad_to_multiple_of": multiple, "return_tensors": "pt"}
        return [dict(tokenizer(list(texts), **options).to(self.head.weight.device)) for tokenizer in self.tokenizers]

    def vectors(self, batches: list[dict[str, Tensor]]) -> Tensor:
        means = []
        for encoder, batch in zip(self.encoders, batches, strict=True):
            mask = batch["attention_mask"][..., None]
            means.append((encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(means, dim=1)

    def forward(self, batches: list[dict[str, Tensor]], labels: Tensor) -> dict[str, Tensor]:
        return {"loss": functional.cross_entropy(self.head(self.vectors(batches)), labels)}


def real_tokens(batches: list[dict[str, Tensor]]) -> int:
    return sum(int(batch["attention_mask"].sum()) for batch in batches)


class WholeGraph(nn.Module):
    """gfnet's graph, and a network of its corpus view's sizes or BertGCN's GCN, on stored node features."""

    def __init__(self, texts: Sequence[str], width: int, classes: int, layer: str, device: torch.device) -> None:
        from torch_geometric.nn import GATConv, GCNConv

        super().__init__()
        graph = build_corpus_graph(ChunkedCorpus.of(texts), GraphSettings())
        [links] = graph.from_documents
        self.matrix = sparse.block_array([[None, links.T], [links, graph.from_keywords]]).tocsr()
        self.features, self.gat = torch.randn(self.matrix.shape[0], width, device=device), layer == "gat"
        if self.gat:
            self.layers = nn.ModuleList([GATConv(width, 32, 8), GATConv(256, 64, 8, concat=False)])
            self.edges = torch.tensor(np.stack(self.matrix.nonzero()[::-1]), dtype=torch.int64, device=device)
        else:  # a cached sparse matrix is PyG's quickest form
            self.layers = nn.ModuleList([GCNConv(width, 200, cached=True), GCNConv(200, 64, cached=True)])
            fields = (torch.from_numpy(x) for x in (self.matrix.indptr, self.matrix.indices, self.matrix.data))
            self.edges = torch.sparse_csr_tensor(*fields, self.matrix.shape, device=device)
        self.head = nn.Linear(64, classes)
        self.to(device)

    def forward(self, rows: np.ndarray, vectors: Tensor) -> Tensor:
        """BertGCN's step: the batch's vectors go into the features, and the whole graph runs."""
        features = self.features.index_put((torch.from_numpy(rows).to(vectors.device),), vectors.float())
        self.features = features.detach()
        return self.head(self.layers[1](functional.elu(self.layers[0](features, self.edges)), self.edges)[rows])

    def sampled(self, rows: np.ndarray, vectors: Tensor, fanout: int = 32) -> Tensor:
        """On two hops, cut as gfnet cuts them."""
        first = self.matrix[rows].tocoo()
        keywords, which = np.unique(first.col, return_inverse=True)
        starts, degrees = self.matrix.indptr[keywords], np.diff(self.matrix.indptr)[keywords]
        picks = starts[:, None] + np.random.default_rng().integers(degrees[:, None], size=(len(keywords), fanout))
        picks = np.unique(picks)
        others, sources = np.unique(self.matrix.indices[picks], return_inverse=True)
        targets = np.searchsorted(starts, picks, "right") - 1
        near = np.stack([len(rows) + which, first.row])
        far = np.stack([len(rows) + len(keywords) + sources, len(rows) + targets])
        near, both = (torch.from_numpy(x).to(vectors.device, torch.int64) for x in (near, np.hstack([near, far])))
        nodes = torch.cat([vectors.float(), self.features[keywords], self.features[others]])
        hidden = functional.elu(self.layers[0](nodes, both))[: len(rows) + len(keywords)]
        return self.head(self.layers[1](hidden, near)[: len(rows)])
