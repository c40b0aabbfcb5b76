"""Compiles for real GPUs whatever the launchers would launch. That needs no GPU.

The test runs this file as a script, because a process that interprets Triton cannot compile it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile

import pytest
import torch

triton = pytest.importorskip("triton")

CASES = [  # heads, width, dtype, with bias and dropout
    (8, 32, torch.float32, True),
    (8, 64, torch.float32, True),
    (8, 16, torch.bfloat16, False),
    (3, 5, torch.float16, True),
]
TYPES = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    int: "i32",
    float: "fp32",
}


def compile_launch(kernel, work, columns, *arguments, **constants):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    given = dict(zip(kernel.arg_names, (work, *arguments), strict=False))
    fixed = {name: constants.get(name) for name in kernel.arg_names if given.get(name) is None}
    signature = {
        name: "constexpr" if name in fixed else TYPES[getattr(given[name], "dtype", type(given[name]))]
        for name in kernel.arg_names
    }
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind.startswith("*")}
    binary = triton.compile(ASTSource(kernel, signature, fixed, aligned), target=GPUTarget("cuda", 90, 32))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(binary.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    facts = {
        "kernel": kernel.__name__,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": binary.metadata.shared,
        "atomics": bool(re.search(r"\b(atom|red)\.", binary.asm["ptx"])),
    }
    print(json.dumps(facts))


def compile_all():
    from gfnet_kernels import Graph, graph_attention
    from gfnet_kernels.gat import cuda

    cuda.launch = compile_launch
    graph = Graph.from_edge_index(torch.tensor([[0], [0]]), 1)
    for heads, width, dtype, extras in CASES:
        values = torch.zeros(1, heads, width, dtype=dtype, requires_grad=True)
        scores, bias = torch.zeros(1, heads), torch.zeros(1, requires_grad=True) if extras else None
        output = graph_attention(values, scores, scores, graph, bias, dropout=0.1 * extras, implementation="triton")
        output.sum().backward()


def test_kernels_compile_for_sm_90_without_spills_or_atomics():
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    output = subprocess.check_output([sys.executable, __file__], env=environment, text=True, timeout=600)
    builds = [json.loads(line) for line in output.splitlines()]
    kernels = {"attend", "merge_softmax", "attend_backward", "sum_edges", "merge_sums"}
    assert {build["kernel"] for build in builds} == kernels
    assert [b for b in builds if b["spilled"] or b["atomics"] or b["shared"] > 48 * 1024] == []


if __name__ == "__main__":
    compile_all()
