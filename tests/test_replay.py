"""The views' padded batches and CUDA graphs, against eager passes. Without a GPU, the graphs are simulated."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gfnet.config import make_config
from gfnet.data.store import Store
from gfnet.distributed import Ranks
from gfnet.graphs import padding
from gfnet.hardware.capture import Recorder
from gfnet.hardware.transfer import to_device
from gfnet.training import replay
from gfnet.training.joint import JointModule
from gfnet.views import VIEWS
from gfnet.views.base import SamplingContext
from gfnet.views.training_set import TrainingSet

NO_DROPOUT = {"dropout": 0, "attention_dropout": 0}
# Each size of micro-batch comes twice, and one step has two forward passes before its backward passes.
STEPS = [[[0, 1, 2, 3]], [[4, 9, 30]], [[5, 6, 7, 8], [10, 11, 12, 13]], [[20, 21, 22]]]


def on_cuda():
    if torch.cuda.is_available():
        return nullcontext()
    pytest.importorskip("triton")
    from tests.gpu.driver import on_gpu

    return on_gpu()


def context_of(rows, seed=0):
    return SamplingContext(np.array(rows), np.array(rows), np.random.default_rng(seed))


@settings(max_examples=30)
@given(
    name=st.sampled_from(["corpus", "word"]),
    rows=st.lists(st.integers(0, 30), min_size=1, max_size=12, unique=True),
    choices=st.fixed_dictionaries(
        {"layer": st.sampled_from(["gat", "gcn"]), "batch_sends": st.booleans(), "fanout": st.sampled_from([None, 4])}
    ),
    smallest=st.sampled_from([1, padding.SMALLEST_CAPACITY]),
)
def test_padding_changes_no_logit_and_no_gradient(data, name, rows, choices, smallest):
    torch.manual_seed(0)
    data = replace(data, bank=replace(data.bank, vectors=data.bank.vectors.double()))
    view = VIEWS[name](make_config({"corpus": NO_DROPOUT | choices, "word": {"dropout": 0}}), data).double()
    for parameter in view.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    vectors = torch.from_numpy(data.documents.vectors[rows]).double().requires_grad_()

    def results(batch):
        logits = view(to_device(batch, torch.device("cpu")), vectors).logits
        return logits, *torch.autograd.grad(logits.square().sum(), [vectors, *view.parameters()], allow_unused=True)

    batch = view.collate(data.documents, context_of(rows))
    with mock.patch.object(padding, "SMALLEST_CAPACITY", smallest):
        padded = view.pad(batch)
    torch.testing.assert_close(results(padded), results(batch), rtol=1e-9, atol=1e-9)


def train(data):
    """Takes `STEPS` on the device, with dropout. Gives every loss and vectors' gradient, and then the weights."""
    device = torch.device("cuda", 0)
    corpus = replace(data.corpus, store=Store(Ranks(device)))
    data = TrainingSet.of(make_config({}), data.documents, data.labels, 3, data.widths, corpus, data.encode_words)
    torch.manual_seed(0)
    module = JointModule({name: VIEWS[name](make_config({}), data) for name in ("encoder", "corpus", "word")}).to(
        device
    )
    optimizer = torch.optim.SGD(module.parameters(), 0.05, foreach=False)
    results = []
    for number, step in enumerate(STEPS):
        batches = [to_device(module.collate(data, context_of(rows, number), []), device) for rows in step]
        losses = [module(batch._replace(vectors=batch.vectors.requires_grad_()))[0] for batch in batches]
        for loss in losses:
            (loss / 3).backward()
        optimizer.step()
        optimizer.zero_grad()
        data.bank.vectors.neg_()  # as tuning changes it
        results += [*losses, *(batch.vectors.grad for batch in batches)]
    return [tensor.detach().cpu() for tensor in (*results, *module.parameters())]


def eager_results(data):
    with mock.patch.object(replay, "MOST_GRAPHS", 0):
        return train(data)


def test_replays_on_new_batches_give_the_eager_results(data, caplog):
    with on_cuda():
        with mock.patch.object(replay._Replay, "apply", wraps=replay._Replay.apply) as replays:
            actual = train(data)
        expected = eager_results(data)
    assert "without CUDA graphs" not in caplog.text
    assert replays.call_count == 5
    assert len({id(call.args[0]) for call in replays.call_args_list}) < 5
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (mock.Mock(side_effect=RuntimeError("no graphs here")), "capturing one failed: no graphs here"),
        (lambda _, work: (lambda: None, [2 * each for each in work()]), "a replayed step differed from an eager one"),
    ],
)
def test_a_graph_that_fails_or_differs_gives_way_to_eager_passes(data, caplog, record, cause):
    def record_without_drawing(*arguments):
        with torch.random.fork_rng([0]):
            return record(*arguments)

    with on_cuda():
        with mock.patch.object(Recorder, "record", record_without_drawing):
            actual = train(data)
        expected = eager_results(data)
    assert caplog.text.count(cause) == 1
    torch.testing.assert_close(actual, expected)
