"""Encoders on the Triton back end, against transformers' own layers in fp32.

Without a GPU these run on the simulated one, in fp16 and in Triton's interpreter.
"""

import copy
import pickle
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from transformers import AutoConfig, AutoModel

from gfnet.encoders.backends import Backend, choose_backend
from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.encoders.stack import EncoderStack
from gfnet.encoders.tuning import freeze_lower_layers, recompute_activations
from gfnet.hardware.capture import Recorder
from gfnet.hardware.transfer import to_device
from gfnet_kernels.parity import TOLERANCE, error
from tests.conftest import make_tokenizer
from tests.encoding import vectors_of

pytest.importorskip("triton")

from gfnet.encoders.triton_check import layers_work
from gfnet.encoders.triton_tuning import bucket_of
from gfnet_kernels.transformer import cuda

ON_GPU = torch.cuda.is_available()
PRECISION, DTYPE = ("bf16", torch.bfloat16) if ON_GPU else ("fp16", torch.float16)
SHORT = ["goal", "", "the soup of today. not good", "xyz"]
LONG = ["goal coach striker " * 45, "garlic soup", "goal"]  # two windows, and another bucket

pytestmark = pytest.mark.skipif(ON_GPU and torch.cuda.get_device_capability() < (8, 0), reason="needs an Ampere card")


@contextmanager
def on_cuda():
    """Gives the simulation, if there is one."""
    if ON_GPU:
        yield None
        return
    from tests.gpu.simdevice import simulate

    few_programs = {  # the interpreter's time goes by their number
        "add_norm_forward": {"ROWS": 64},
        "add_norm_backward": {"ROWS": 64, "STEPS": 1},
        "gelu_backward": {"ROWS": 64, "STEPS": 1, "COLUMNS": 128},
    }
    with (
        mock.patch.dict(cuda.SETTINGS, few_programs),
        simulate() as simulation,
    ):
        yield simulation


@contextmanager
def without_graphs():
    with mock.patch.object(Recorder, "record", side_effect=RuntimeError("no graphs here")):
        yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Of a BERT and a RoBERTa whose biases and norms are random too."""
    made = []
    for architecture in ("bert", "roberta"):
        tokenizer = make_tokenizer(architecture)
        sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
        sizes["num_attention_heads"] = 2 if architecture == "bert" else 1
        config = AutoConfig.for_model(
            architecture, vocab_size=len(tokenizer), pad_token_id=1, initializer_range=0.1, **sizes
        )
        torch.manual_seed(0)
        model = AutoModel.from_config(config)
        for vector in (each for each in model.parameters() if each.dim() == 1):
            vector.data += 0.2 * torch.randn_like(vector)
        made.append(tmp_path_factory.mktemp(architecture))
        model.save_pretrained(made[-1])
        tokenizer.save_pretrained(made[-1])
    return made


def stack_of(folders, precision=PRECISION, frozen=0.5):
    stack = EncoderStack(HuggingFaceEncoder(str(folder), 100, precision) for folder in folders)
    if frozen is not None:
        freeze_lower_layers(stack, frozen)
    return stack


def backward(vectors):
    upstream = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(1))
    vectors.backward(upstream.to(vectors.device))


def gradients_of(stack):
    return {name: each.grad.cpu() for name, each in stack.named_parameters() if each.grad is not None}


def tune(stack, steps):
    """Each step's vectors, and the weights at the end. A step is a list of micro-batches."""
    torch.manual_seed(0)
    optimizer = torch.optim.SGD(stack.train().parameters(), 0.01, foreach=False)
    results = []
    for step in steps:
        for texts in step:
            results.append(vectors_of(stack, texts))
            backward(results[-1])
        optimizer.step()
        optimizer.zero_grad()
    return [tensor.detach().cpu() for tensor in (*results, *stack.parameters())]


@pytest.mark.parametrize("frozen", [0.5, None])
def test_vectors_and_gradients_match_transformers(folders, frozen):
    reference = stack_of(folders, "fp32", frozen)
    expected = vectors_of(reference, LONG)
    backward(expected)
    stack = stack_of(folders, frozen=frozen)
    with on_cuda():
        assert [encoder.tuning_backend for encoder in stack.to("cuda").members] == [Backend.TRITON] * 2
        actual = vectors_of(stack, LONG)
        backward(actual)
        assert actual.dtype == torch.float32
        assert error(actual.cpu(), expected) <= TOLERANCE[DTYPE]
        gradients = gradients_of(stack)

    assert gradients.keys() == gradients_of(reference).keys()
    for name, gradient in gradients_of(reference).items():
        if not name.endswith("key.bias"):  # the softmax ignores it, so its gradient is rounding noise
            assert (gradients[name] - gradient).norm() <= 2 * TOLERANCE[DTYPE] * gradient.norm(), name


def test_frozen_vectors_match_transformers_and_follow_the_weights(folders):
    reference = stack_of(folders, "fp32").freeze(True)
    stack = stack_of(folders).freeze(True)
    for _ in range(2):
        expected = reference.encode(SHORT + LONG)
        with on_cuda():
            actual = stack.to("cuda").encode(SHORT + LONG)
            for each in (stack, reference):
                each.freeze(True).members[0].model.encoder.layer[0].output.dense.weight.neg_()
        assert error(actual.vectors, expected.vectors) <= TOLERANCE[DTYPE]
        assert error(*(torch.from_numpy(each.sentences.values) for each in (actual, expected))) <= TOLERANCE[DTYPE]


def test_replayed_steps_give_the_bits_of_eager_ones(folders, caplog):
    steps = [[SHORT], [LONG, SHORT[:2]], *[[LONG[:1]], [SHORT]] * (3 if ON_GPU else 0)]
    stacks = [stack_of(folders if ON_GPU else folders[1:]) for _ in range(2)]
    with on_cuda():
        replayed = tune(stacks[0].to("cuda"), steps)
        assert "without CUDA graphs" not in caplog.text
        with without_graphs():
            eager = tune(stacks[1].to("cuda"), steps)
    assert "without CUDA graphs, which is slower, because capturing one failed: no graphs here" in caplog.text
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)


def test_a_graph_that_gives_other_results_is_not_used(folders, caplog):
    stacks = [stack_of(folders[:1]) for _ in range(2)]
    with on_cuda():
        expected = tune(stacks[0].to("cuda"), [[SHORT]])
        with mock.patch.object(Recorder, "record", lambda _, work: (lambda: None, work())):
            actual = tune(stacks[1].to("cuda"), [[SHORT]])
    assert "a replayed step differed from an eager one" in caplog.text
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_two_forward_passes_may_come_before_their_backward_passes(folders):
    stack = stack_of(folders[:1])
    with on_cuda():
        stack.to("cuda").train()
        torch.manual_seed(0)
        for texts in (SHORT, SHORT[::-1]):
            backward(vectors_of(stack, texts))
        expected = gradients_of(stack)
        stack.zero_grad()
        torch.manual_seed(0)
        for vectors in [vectors_of(stack, texts) for texts in (SHORT, SHORT[::-1])]:
            backward(vectors)
        torch.testing.assert_close(gradients_of(stack), expected, rtol=0, atol=0)


def test_dropout_is_drawn_afresh_and_only_in_training(folders):
    stack = stack_of(folders[:1])
    with on_cuda():
        first, second = (vectors_of(stack.to("cuda").train(), SHORT).detach().cpu() for _ in range(2))
        third, fourth = (vectors_of(stack.eval(), SHORT).detach().cpu() for _ in range(2))
    assert third.equal(fourth)
    assert 0.02 < error(first, second) < 0.5


def test_a_step_follows_weights_that_were_replaced_or_unfrozen(folders):
    reference = stack_of(folders[:1], "fp32", None)
    stack = stack_of(folders[:1])
    with on_cuda():
        backward(vectors_of(stack.to("cuda"), SHORT))
        for each in (stack, reference):
            weight = each.members[0].model.encoder.layer[0].output.dense.weight
            weight.data = -weight.data
        assert error(vectors_of(stack, SHORT).cpu(), vectors_of(reference, SHORT)) <= TOLERANCE[DTYPE]
        backward(vectors_of(stack.requires_grad_(True), SHORT))
        assert len(gradients_of(stack)) == len(list(stack.parameters()))


def test_a_step_never_waits_for_the_device_and_the_stack_can_be_copied(folders):
    stack = stack_of(folders if ON_GPU else folders[1:])
    with on_cuda() as simulation:
        backward(vectors_of(stack.to("cuda").train(), SHORT))
        batch = stack.collate(stack.tokenize(LONG))
        if simulation is None:
            torch.cuda.set_sync_debug_mode("error")
            try:
                stack(to_device(batch, torch.device("cuda"))).sum().backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        else:
            simulation.events.clear()
            stack(to_device(batch, torch.device("cuda"))).sum().backward()
            assert {(kind, what) for _, kind, what, _ in simulation.events if kind != "op"} == {
                ("h2d", "to non_blocking")
            }
        assert pickle.loads(pickle.dumps(copy.deepcopy(stack))).widths == stack.widths


def test_recomputing_sharding_and_the_reference_kernels_call_transformers_modules(folders):
    recomputed = stack_of(folders[:1])
    recompute_activations(recomputed)
    sharded = stack_of(folders[:1])
    plain = HuggingFaceEncoder(str(folders[0]), 100, PRECISION, allow_triton=False)
    with on_cuda():
        encoders = [*recomputed.to("cuda").members, *sharded.to("cuda").members, plain.to("cuda")]
        for number, parameter in enumerate(sharded.parameters()):
            parameter.ds_id = number  # ZeRO-3's mark
        assert [encoder.tuning_backend for encoder in encoders] == [Backend.FLASH] * 3
        assert choose_backend(plain.settings, plain.device, "fp32") is Backend.GRID


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_torch_draws_again_after_a_spoilt_capture():
    """In a process of its own, since torch never gives a spoilt capture's memory back."""
    script = """
import contextlib, torch
from gfnet.hardware.capture import Recorder
numbers = torch.ones(4, device="cuda")
with torch.cuda.stream(torch.cuda.Stream()), contextlib.suppress(RuntimeError):
    Recorder().record(lambda: numbers.sum().item())
    print("captured")
print(bool(torch.rand(64, device="cuda").std() > 0))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=300) == "True\n"


@pytest.mark.parametrize(
    ("breakage", "cause"),
    [
        ({"side_effect": RuntimeError("no C compiler")}, "Triton cannot run ours here: no C compiler"),
        ({"side_effect": lambda gradient, inputs: gradient.float().sum(0)}, "ours disagree with them"),
    ],
)
def test_layers_that_fail_their_check_give_way_to_transformers(folders, caplog, request, breakage, cause):
    [encoder] = stack_of(folders[:1]).members
    layers_work.cache_clear()
    request.addfinalizer(layers_work.cache_clear)
    with on_cuda(), mock.patch.object(cuda, "gelu_backward_", **breakage):
        before = [torch.get_rng_state(), torch.cuda.get_rng_state()]
        assert encoder.to("cuda").tuning_backend is Backend.FLASH
        torch.testing.assert_close([torch.get_rng_state(), torch.cuda.get_rng_state()], before)
    assert cause in caplog.text


def test_buckets_are_few_and_waste_little():
    buckets = {tokens: bucket_of(tokens) for tokens in range(1, 2**15)}
    assert all(0 <= bucket - tokens < max(128, tokens / 16) and bucket % 64 == 0 for tokens, bucket in buckets.items())
    assert len({buckets[tokens] for tokens in range(8000, 11_000)}) <= 8
