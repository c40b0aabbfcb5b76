"""What a user would otherwise run to train encoders with a graph: transformers and PyTorch Geometric."""

from collections.abc import Sequence
from typing import NamedTuple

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
    # CUDA graphs cannot use the cache of cast weights, and a pass reads each weight only once anyway.
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device), cache_enabled=False)


class MeanPooled(nn.Module):
    """An encoder's vectors [texts, width], from token ids and a mask that are both [texts, longest]."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        # Given a mask of two dimensions, transformers waits for the device to learn whether anything is padded.
        states = self.encoder(input_ids=ids, attention_mask=mask[:, None, None, :].bool()).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class Padded(nn.Module):
    """Hugging Face encoders with SDPA, mean-pooled, under a linear head. A batch is padded to its longest text."""

    def __init__(self, sources: Sequence[str], classes: int) -> None:
        super().__init__()
        self.tokenizers = [AutoTokenizer.from_pretrained(source) for source in sources]
        # On a GPU, transformers would otherwise download kernels, and fail where it cannot.
        options = {"attn_implementation": "sdpa", "add_pooling_layer": False, "use_kernels": False}
        self.encoders = nn.ModuleList(AutoModel.from_pretrained(source, **options) for source in sources)
        self.head = nn.Linear(sum(encoder.config.hidden_size for encoder in self.encoders), classes)
        self.graphs: dict[tuple[nn.Module, torch.Size], nn.Module] = {}

    def freeze_lower_layers(self, share: float) -> None:
        """Fixes the embeddings and that share of the layers, as gfnet's `tuning.frozen` does."""
        for encoder in self.encoders:
            layers = encoder.encoder.layer
            for module in (encoder.embeddings, *layers[: int(share * len(layers))]):
                module.requires_grad_(False)

    def compile_layers(self) -> None:
        """Layers share their compiled code, which keeps the cold start to tens of seconds."""
        torch._dynamo.config.recompile_limit = 32  # each encoder has frozen layers, a first tuned one, and the rest
        torch.fx.experimental._config.use_duck_shape = False  # a length may equal the batch's size by chance
        for encoder in self.encoders:
            for layer in encoder.encoder.layer:
                layer.compile(dynamic=True)

    def capture(self, batches: list[dict[str, Tensor]]) -> None:
        """From now on, each encoder's passes on a batch of that shape are replayed from CUDA graphs."""
        for encoder, batch in zip(self.encoders, batches, strict=True):
            ids = batch["input_ids"]
            if (encoder, ids.shape) not in self.graphs:
                samples = (ids.clone(), batch["attention_mask"].clone())
                with best_precision(ids.device):
                    self.graphs[encoder, ids.shape] = torch.cuda.make_graphed_callables(MeanPooled(encoder), samples)

    def tokenize(self, texts: Sequence[str], multiple: int | None = None) -> list[dict[str, Tensor]]:
        """Each encoder's batch on the device, with a length that is a `multiple` of that, if given."""
        options = {"padding": True, "truncation": True, "pad_to_multiple_of": multiple, "return_tensors": "pt"}
        return [dict(tokenizer(list(texts), **options).to(self.head.weight.device)) for tokenizer in self.tokenizers]

    def vectors(self, batches: list[dict[str, Tensor]]) -> Tensor:
        """[texts, sum of widths]."""
        means = []
        for encoder, batch in zip(self.encoders, batches, strict=True):
            ids = batch["input_ids"]
            pooled = self.graphs.get((encoder, ids.shape)) or MeanPooled(encoder)
            means.append(pooled(ids, batch["attention_mask"]))
        return torch.cat(means, dim=1)

    def forward(self, batches: list[dict[str, Tensor]], labels: Tensor) -> dict[str, Tensor]:
        return {"loss": functional.cross_entropy(self.head(self.vectors(batches)), labels)}


def real_tokens(batches: list[dict[str, Tensor]]) -> int:
    return sum(int(batch["attention_mask"].sum()) for batch in batches)


class Neighbourhood(NamedTuple):
    """Two hops around some documents. Its nodes are those documents, then their keywords, then the second hop's."""

    stored: Tensor  # the rows of the node features for all but those documents
    keywords: int
    first_hop: Tensor  # [2, edges], with self-loops
    both_hops: Tensor


class WholeGraph(nn.Module):
    """gfnet's graph, and a network of its corpus view's sizes or BertGCN's GCN, on stored node features.

    `layer` is `gcn`, `gat`, or `sampled gat` for a GAT that reads only neighbourhoods.
    """

    def __init__(self, texts: Sequence[str], width: int, classes: int, layer: str, device: torch.device) -> None:
        from torch_geometric.nn import GATConv, GCNConv

        super().__init__()
        graph = build_corpus_graph(ChunkedCorpus.of(texts), GraphSettings())
        [links] = graph.from_documents
        self.matrix = sparse.block_array([[None, links.T], [links, graph.from_keywords]]).tocsr()
        self.features = torch.randn(self.matrix.shape[0], width, device=device)
        if layer != "gcn":
            loops = {"add_self_loops": layer == "gat"}  # adding them makes PyG wait for the device
            self.layers = nn.ModuleList([GATConv(width, 32, 8, **loops), GATConv(256, 64, 8, concat=False, **loops)])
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

    def sample(self, rows: np.ndarray, fanout: int = 32) -> Neighbourhood:
        """Two hops around those documents, cut as gfnet cuts them, on the device."""
        links = self.matrix[rows].tocoo()
        keywords, link_keywords = np.unique(links.col, return_inverse=True)
        starts = self.matrix.indptr[keywords]
        degrees = np.diff(self.matrix.indptr)[keywords]
        picks = starts[:, None] + np.random.default_rng(0).integers(degrees[:, None], size=(len(keywords), fanout))
        picks = np.unique(picks)
        others, sources = np.unique(self.matrix.indices[picks], return_inverse=True)
        targets = np.searchsorted(starts, picks, "right") - 1

        near_nodes = len(rows) + len(keywords)
        first_hop = np.hstack([[len(rows) + link_keywords, links.row], np.tile(np.arange(near_nodes), (2, 1))])
        both_hops = np.hstack([first_hop, [near_nodes + sources, len(rows) + targets]])
        stored, first_edges, all_edges = (
            torch.from_numpy(array).to(self.features.device, torch.int64)
            for array in (np.concatenate([keywords, others]), first_hop, both_hops)
        )
        return Neighbourhood(stored, len(keywords), first_edges, all_edges)

    def sampled(self, neighbourhood: Neighbourhood, vectors: Tensor) -> Tensor:
        """Logits [documents, classes] of the documents at the neighbourhood's centre, which have those vectors."""
        nodes = torch.cat([vectors.float(), self.features[neighbourhood.stored]])
        hidden = functional.elu(self.layers[0](nodes, neighbourhood.both_hops)[: len(vectors) + neighbourhood.keywords])
        return self.head(self.layers[1](hidden, neighbourhood.first_hop)[: len(vectors)])
