"""Tunes encoders on the Triton back end: each on its own stream, and from CUDA graphs.

A step at batch 32 has hundreds of kernels, which take longer to launch than to run. So the tokens are padded to one of
a few sizes, and each size's forward and backward passes are captured once. Dropout is drawn outside the graphs, so a
replayed pass gives the bits of an eager one.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gfnet.encoders.triton_bert import Inputs, TritonBert, fill_rows
from gfnet.errors import first_line
from gfnet.hardware.capture import Recorder, side_by_side
from gfnet.progress import log

SMALLEST_BUCKET = 128
BUCKETS_PER_DOUBLING = 16
MOST_CAPTURED_TOKENS = 2**15  # with more, launching costs nothing beside running


def bucket_of(tokens: int) -> int:
    """The size to which that many tokens are padded: at most 127 tokens, or a sixteenth, more."""
    power_of_two = 2 ** (tokens.bit_length() - 1)
    step = max(SMALLEST_BUCKET, power_of_two // BUCKETS_PER_DOUBLING)
    return -(-tokens // step) * step


class _CapturedPasses(NamedTuple):
    """The graphs of one bucket, with the buffers that they read and write."""

    inputs: Inputs
    replay_forward: Callable[[], None]
    states: Tensor
    upstream: Tensor
    replay_backward: Callable[[], None]
    d_inputs: Tensor

    def backward(self, upstream: Tensor) -> Tensor:
        fill_rows(self.upstream, upstream)
        self.replay_backward()
        return self.d_inputs


Backward = Callable[[Tensor], Tensor]  # from the gradient of a pass's states to that of its inputs


class Tuner:
    """Runs the layers of one encoder, for as long as `fits` holds. Its frozen weights must not change meanwhile.

    Args:
        model: transformers' BERT or RoBERTa, with fp32 weights on a CUDA device.
        dtype: bf16 or fp16.
    """

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.bert = TritonBert(model, dtype, _frozen_layers(model))
        self.stream = torch.cuda.Stream(model.device)
        self._parameters = list(model.parameters())
        self._made_for = self._parameter_facts()
        self._recorder: Recorder | None = Recorder()
        self._captured: dict[int, _CapturedPasses] = {}
        self._awaited: Callable[[], Backward | None] = lambda: None  # the last replay's backward pass, while it is due

    def fits(self) -> bool:
        """Whether the parameters are still where they were, and the same ones are tuned."""
        return self._made_for == self._parameter_facts()

    def forward(self, embedded: Tensor, spans: Tensor, *, training: bool) -> tuple[Tensor, Backward]:
        """The top layer's fp32 states [tokens, width], and the backward pass, which may be called once."""
        rows = bucket_of(len(embedded))
        # The graphs share their activations' memory, so one replay must be done with before the next.
        if training and self.bert.tuned and self._awaited() is None and rows <= MOST_CAPTURED_TOKENS:
            if rows not in self._captured:
                self._try_to_capture(rows, embedded, spans)
            if passes := self._captured.get(rows):
                passes.inputs.fill(embedded, spans)
                passes.replay_forward()
                backward = passes.backward
                self._awaited = weakref.ref(backward)
                return passes.states[: len(embedded)].float(), backward

        states, saved = self.bert.forward(self.bert.new_inputs(rows, dropout=training).fill(embedded, spans))

        def eager_backward(upstream: Tensor) -> Tensor:
            return self.bert.backward(fill_rows(torch.empty_like(states), upstream), saved)

        return states[: len(embedded)].float(), eager_backward

    def _parameter_facts(self) -> list[tuple[int, bool]]:
        return [(parameter.untyped_storage().data_ptr(), parameter.requires_grad) for parameter in self._parameters]

    def _try_to_capture(self, rows: int, embedded: Tensor, spans: Tensor) -> None:
        """The first capture is checked. After any failure, all later passes are eager."""
        if self._recorder is None:
            return
        inputs = self.bert.new_inputs(rows, dropout=True)
        expected = None
        if not self._captured:
            with torch.random.fork_rng([embedded.device]):  # a resumed run checks at another step
                inputs.fill(embedded, spans)
            expected = self._eager_results(inputs)  # this also compiles the kernels, which a capture could not
        try:
            passes = self._capture(self._recorder, inputs)
        except RuntimeError as error:
            self._stop_capturing(f"capturing one failed: {first_line(error)}")
            return
        if expected is None or all(map(_same_bits, self._replayed_results(passes), expected)):
            self._captured[rows] = passes
        else:
            self._stop_capturing("a replayed step differed from an eager one")

    def _capture(self, recorder: Recorder, inputs: Inputs) -> _CapturedPasses:
        upstream = torch.empty_like(inputs.states)
        replay_forward, (states, saved) = recorder.record(lambda: self.bert.forward(inputs))
        replay_backward, d_inputs = recorder.record(lambda: self.bert.backward(upstream, saved))
        return _CapturedPasses(inputs, replay_forward, states, upstream, replay_backward, d_inputs)

    def _eager_results(self, inputs: Inputs) -> list[Tensor]:
        """Of both passes, with the input states standing in for the upstream gradient."""
        states, saved = self.bert.forward(inputs)
        d_inputs = self.bert.backward(inputs.states, saved)
        return [states, d_inputs, self.bert.flat_gradients.clone()]

    def _replayed_results(self, passes: _CapturedPasses) -> list[Tensor]:
        self.bert.flat_gradients.zero_()
        passes.replay_forward()
        return [passes.states, passes.backward(passes.inputs.states), self.bert.flat_gradients]

    def _stop_capturing(self, reason: str) -> None:
        log.warning("tuning an encoder without CUDA graphs, which is slower, because %s", reason)
        self._recorder = None
        self._captured.clear()


def _same_bits(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.view(torch.int16), second.view(torch.int16))


def _frozen_layers(model: Any) -> int:
    """How many of the lowest layers no gradient has to reach or pass through."""

    def is_tuned(module: Any) -> bool:
        return any(parameter.requires_grad for parameter in module.parameters())

    if is_tuned(model.embeddings):
        return 0
    layers = model.encoder.layer
    return next((number for number, layer in enumerate(layers) if is_tuned(layer)), len(layers))


class Job(NamedTuple):
    """One encoder's part of a step."""

    tuner: Tuner
    embedded: Tensor  # fp32 [tokens, width], from the model's embeddings
    spans: Tensor  # as in `PackedRow`
    training: bool  # whether there is dropout


class _Layers(torch.autograd.Function):
    """Takes the jobs, and then for autograd's sake each job's embedded tokens and tuned parameters."""

    @staticmethod
    def forward(ctx: Any, jobs: Sequence[Job], *_: Tensor) -> tuple[Tensor, ...]:
        ctx.tuners = [job.tuner for job in jobs]
        ctx.streams = [job.tuner.stream for job in jobs]
        ctx.tunes_embeddings = [job.embedded.requires_grad for job in jobs]
        ctx.backward_passes = []
        outputs = []
        with side_by_side(ctx.streams, jobs[0].embedded.device), torch.autocast("cuda", enabled=False):
            for job in jobs:
                with torch.cuda.stream(job.tuner.stream):
                    states, backward = job.tuner.forward(job.embedded, job.spans, training=job.training)
                outputs.append(states)
                ctx.backward_passes.append(backward)
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.backward_passes:
            raise RuntimeError("the encoders' backward pass can run only once for each forward pass")
        gradients: list[Tensor | None] = [None]
        with side_by_side(ctx.streams, upstreams[0].device), torch.autocast("cuda", enabled=False):
            for tuner, upstream, tunes_embeddings in zip(ctx.tuners, upstreams, ctx.tunes_embeddings, strict=True):
                with torch.cuda.stream(tuner.stream):
                    d_embedded = ctx.backward_passes.pop(0)(upstream)
                    gradients.append(d_embedded[: len(upstream)].float() if tunes_embeddings else None)
                    gradients.extend(tuner.bert.parameter_gradients())
        return tuple(gradients)


def run_layers(jobs: Sequence[Job]) -> Sequence[Tensor]:
    """Each job's fp32 token states [tokens, width], with gradient."""
    differentiable = [tensor for job in jobs for tensor in (job.embedded, *job.tuner.bert.tuned)]
    return _Layers.apply(jobs, *differentiable)
