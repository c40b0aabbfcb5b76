"""The cell and the scan against the fp64 reference, and against torch's own GRU."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from gfnet_kernels import SwiGLUGRU, SwiGLUGRUCell, Weights, swiglu_gru_cell, swiglu_gru_scan
from gfnet_kernels.parity import results
from gfnet_kernels.swiglu_gru.problem import GATES

candidates = pytest.mark.parametrize("candidate", GATES)
halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
LENGTHS = [3, 1, 5, 1, 4, 2] * 3  # more sequences than one program takes


def step(layer, *inputs):
    return layer(*inputs)


def along(lengths):
    def call(layer, x, *start):
        if lengths:
            x = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
        states, final = layer(x, *start)
        return torch.cat([(states.data if lengths else states).flatten(), final.flatten()]).view(-1, layer.hidden_size)

    return call


def cell_case(tuned, rows, inputs, width, **options):
    layer = SwiGLUGRUCell(inputs, width, **tuned._asdict(), **options)
    return layer, [torch.randn(inputs, rows).T, torch.randn(width, rows).T], step


def scan_case(tuned, lengths, width, **options):
    layer = SwiGLUGRU(7, width, bidirectional=True, **tuned._asdict(), **options)
    return layer, [torch.randn(max(lengths), len(lengths), 7), torch.randn(2, len(lengths), width)], along(lengths)


@candidates
@pytest.mark.parametrize(
    ("rows", "inputs", "width"), [(297, 64, 32), (70, 40, 37), (3, 9, 260)], ids=["even", "odd", "wide"]
)
def test_cell(tuned, assert_parity, candidate, rows, inputs, width):
    assert_parity(*cell_case(tuned, rows, inputs, width, candidate=candidate))


@pytest.mark.parametrize(("rows", "inputs", "width"), [(1, 1, 1), (0, 4, 4), (0, 32, 32), (5, 96, 96), (2, 130, 256)])
def test_cell_shapes(tuned, assert_parity, rows, inputs, width):
    assert_parity(*cell_case(tuned, rows, inputs, width))


@halves
@pytest.mark.parametrize("width", [96, 260])
def test_cell_in_half_precision(tuned, assert_parity, dtype, width):
    assert_parity(*cell_case(tuned, 20, 24, width, dtype=dtype))


def test_cell_on_more_rows_than_the_programs_take_at_once(tuned, assert_parity):
    rows = 40_001 if tuned.device == "cuda" else 1030
    assert_parity(*cell_case(tuned, rows, 16, 16, dtype=torch.float16))


def test_scan_of_more_sequences_than_there_are_multiprocessors(tuned, assert_parity):
    assert_parity(*scan_case(tuned, [2, 1, 3] * (400 if tuned.device == "cuda" else 12), 16))


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_cell_keeps_small_values_and_survives_large_ones(tuned, scale):
    layer, (x, h), _ = cell_case(tuned, 9, 8, 16, bias=False, candidate="tanh")
    actual = results(layer, [x * scale, h * 0], step)
    layer.implementation = None
    expected = results(layer.double(), [x * scale, h * 0], step)
    torch.testing.assert_close(actual["output"].double(), expected["output"], rtol=1e-4, atol=1e-6 * min(1, scale))
    assert all(tensor.isfinite().all() for tensor in actual.values())


def test_nan_stays_in_its_row(tuned):
    layer, (x, h), _ = cell_case(tuned, 3, 4, 20)
    x[1, 0] = torch.nan
    assert layer(x.to(tuned.device), h.to(tuned.device)).isnan().sum(1).tolist() == [0, 20, 0]


@candidates
@pytest.mark.parametrize("width", [32, 21, 130], ids=["even", "odd", "wide"])
def test_scan(tuned, assert_parity, candidate, width):
    assert_parity(*scan_case(tuned, LENGTHS if width < 128 else LENGTHS[:4], width, candidate=candidate))


@pytest.mark.parametrize(("lengths", "width"), [([1], 1), ([1, 1, 1], 96), ([40, 2], 128)])
def test_scan_shapes(tuned, assert_parity, lengths, width):
    assert_parity(*scan_case(tuned, lengths, width))


@halves
def test_scan_in_half_precision(tuned, assert_parity, dtype):
    assert_parity(*scan_case(tuned, LENGTHS, 96, dtype=dtype))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.sampled_from(list(GATES)))
def test_numba_scans_any_lengths(assert_parity, lengths, candidate):
    layer = SwiGLUGRU(7, 32, bidirectional=True, candidate=candidate)
    assert_parity(layer, [torch.randn(max(lengths), len(lengths), 7)], along(lengths))


@pytest.mark.parametrize(("shape", "bias"), [((6,), True), ((), False)], ids=["rows", "unbatched"])
def test_the_tanh_cell_is_torchs(tuned, assert_parity, shape, bias):
    layer, oracle = SwiGLUGRUCell(5, 21, bias, candidate="tanh", **tuned._asdict()), nn.GRUCell(5, 21, bias)
    layer.load_state_dict(oracle.state_dict())
    assert_parity(layer, [torch.randn(*shape, 5), torch.randn(*shape, 21)], step, oracle.to(tuned.device))
    assert_parity(layer, [torch.randn(*shape, 5)], step, oracle)


@pytest.mark.parametrize(
    ("options", "shapes", "lengths"),
    [
        ({}, [(4, 3, 5)], None),
        ({"bidirectional": True, "num_layers": 2}, [(4, 3, 5), (4, 3, 21)], [2, 4, 1]),
        ({"bidirectional": True, "batch_first": True, "bias": False}, [(3, 4, 5), (2, 3, 21)], None),
        ({"bidirectional": True, "batch_first": True}, [(4, 5), (2, 21)], None),
    ],
    ids=["plain", "packed", "batch first", "unbatched"],
)
def test_the_tanh_scan_is_torchs(tuned, assert_parity, options, shapes, lengths):
    layer, oracle = SwiGLUGRU(5, 21, candidate="tanh", **options, **tuned._asdict()), nn.GRU(5, 21, **options)
    layer.load_state_dict(oracle.state_dict())
    assert_parity(layer, [torch.randn(shape) for shape in shapes], along(lengths), oracle.to(tuned.device))


def test_dropout_acts_between_layers_and_only_in_training():
    x = torch.randn(3, 2, 4)
    one, two = SwiGLUGRU(4, 21, 1, dropout=0.5), SwiGLUGRU(4, 21, 2, dropout=0.5)
    assert torch.equal(one(x)[0], one(x)[0])
    assert not torch.equal(two(x)[0], two(x)[0])
    assert torch.equal(two.eval()(x)[0], two(x)[0])


@candidates
def test_reference_on_paper(candidate):
    """With x = 1 and h = 2: r = σ(ln 3) = 3/4, z = σ(−ln 3) = 1/4, p = 1 + 3/4 · 4, q = 2 − 3/4 · 2."""
    from_x, from_h = torch.tensor([[math.log(3), -math.log(3), 1, 2], [0, 0, 2, -1]])[:, : GATES[candidate], None]
    state = swiglu_gru_cell(torch.ones(1, 1), torch.full((1, 1), 2.0), Weights(from_x, from_h), candidate, "reference")
    swiglu = 4 / (1 + math.exp(-4)) * 0.5
    n = {"swiglu": math.tanh(swiglu), "swiglu-unbounded": swiglu, "tanh": math.tanh(4)}[candidate]
    assert state.item() == pytest.approx(0.75 * n + 0.25 * 2)


def test_results_repeat_bit_for_bit(tuned):
    for case in (cell_case(tuned, 70, 40, 37), scan_case(tuned, LENGTHS, 21)):
        assert all(map(torch.equal, results(*case).values(), results(*case).values()))


def test_threads_share_out_the_rows(assert_parity, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    for width in (21, 32):
        assert_parity(SwiGLUGRUCell(32, width), [torch.randn(30_001, 32), torch.randn(30_001, width)], step)
    layer = SwiGLUGRU(7, 32, bidirectional=True)
    assert_parity(layer, [torch.randn(60, 301, 7)], along([1 + row % 60 for row in range(301)]))


def test_bad_arguments_raise():
    cell, gru = SwiGLUGRUCell(3, 4), SwiGLUGRU(3, 4, bidirectional=True)
    x, h = torch.zeros(2, 3), torch.zeros(2, 4)
    for inputs in [(h, h), (x, x), (x, h[:1]), (x[None], h[None]), (x[0], h)]:
        with pytest.raises(ValueError, match="must have shape"):
            cell(*inputs)
    for inputs in [(x.long(), h), (x, h.half()), (x.double(), h.double())]:
        with pytest.raises(TypeError):
            cell(*inputs)
    with pytest.raises(ValueError, match="candidate"):
        SwiGLUGRUCell(3, 4, candidate="relu")
    with pytest.raises(ValueError, match="weight_ih"):
        swiglu_gru_cell(x, h, Weights(cell.weight_ih, cell.weight_hh), "tanh")
    with pytest.raises(ValueError, match="state"):
        gru(x[None], h[None])
    for sizes in ([2, 1], [1], [1, 2, -1]):
        with pytest.raises(ValueError, match="batch_sizes"):
            gru(PackedSequence(x, torch.tensor(sizes)))
    with pytest.raises(ValueError, match="batch_sizes"):
        swiglu_gru_scan(x, torch.tensor([1, 1]), h[None], [Weights(cell.weight_ih, cell.weight_hh)])
