"""Compiles for real GPUs every entry of the tuning table, as the launchers would launch it. That needs no GPU.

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

from gfnet_kernels import launching
from gfnet_kernels.parity import results
from gfnet_kernels.samples import SAMPLES

triton = pytest.importorskip("triton")

ARCHITECTURES = (80, 90)
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}  # the sm_80 build is held to the consumer cards of its family
TYPES = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    int: "i32",
    float: "fp32",
}


def compile_launch(kernel, grid, *arguments, **constants):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    given = dict(zip(kernel.arg_names, arguments, strict=False))
    fixed = {name: constants.pop(name, None) for name in kernel.arg_names if given.get(name) is None}
    signature = {
        name: "constexpr" if name in fixed else TYPES[getattr(given[name], "dtype", type(given[name]))]
        for name in kernel.arg_names
    }
    aligned = {
        (parameter.num,): [["tt.divisibility", 16]]
        for parameter in kernel.params
        if signature[parameter.name].startswith("*") and not parameter.do_not_specialize_on_alignment
    }
    source, target = ASTSource(kernel, signature, fixed, aligned), GPUTarget("cuda", int(sys.argv[1]), 32)
    binary = triton.compile(source, target=target, options=constants | {"enable_fp_fusion": True})
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(binary.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    facts = {
        "kernel": kernel.__name__,
        "constants": fixed | constants,
        "types": sorted(set(signature.values()) & {"*fp16", "*bf16"}),
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": binary.metadata.shared,
        "atomics": bool(re.search(r"\b(atom|red)\.", binary.asm["ptx"])),
        "tensor_cores": "mma" in binary.asm["ptx"],
    }
    print(json.dumps(facts), flush=True)


def compile_all(pattern=""):
    from gfnet_kernels.swiglu_gru import cuda

    launching.launch = compile_launch
    for key in launching.TABLE:
        name, itemsize, size = key.split("/")
        kernel, _, variant = name.partition(".")
        if kernel in SAMPLES and re.match(pattern, key):
            dtype = {"2": torch.bfloat16, "4": torch.float32}[itemsize]
            # The cell's streaming entries serve the cards with less memory, so they are compiled as for those.
            memory = SHARED_MEMORY[80 if kernel == "cell" and not variant else int(sys.argv[1])]
            cuda.shared_memory = lambda device, memory=memory: memory
            results(*SAMPLES[kernel](int(size), torch.device("cpu"), dtype, implementation="triton"))
    cuda.shared_memory = lambda device: SHARED_MEMORY[int(sys.argv[1])]
    if not pattern:
        results(*SAMPLES["cell"](37, torch.device("cpu"), torch.float16, candidate="tanh", implementation="triton"))
        for name, dtype in [
            ("cell", torch.float32),
            ("cell", torch.float16),
            ("scan", torch.float32),
            ("scan", torch.float16),
        ]:
            results(*SAMPLES[name](96, torch.device("cpu"), dtype, implementation="triton"))
        for width, dtype in [(40, torch.float16), (512, torch.float32)]:
            results(*SAMPLES["attend"](width, torch.device("cpu"), dtype, dropout=0.0, implementation="triton"))
        for width, dtype in [(64, torch.bfloat16), (256, torch.float32)]:
            results(*SAMPLES["attend"](width, torch.device("cpu"), dtype, edge_dim=3, implementation="triton"))


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder, environment = tmp_path_factory.mktemp("builds"), {**os.environ, "TRITON_INTERPRET": "0"}
    jobs = []
    for architecture in map(str, ARCHITECTURES):
        with (folder / architecture).open("w") as output:
            jobs.append(subprocess.Popen([sys.executable, __file__, architecture], env=environment, stdout=output))
    try:
        assert [job.wait(timeout=800) for job in jobs] == [0] * len(jobs)
    finally:
        for job in jobs:
            job.kill()
    return {each: list(map(json.loads, (folder / str(each)).read_text().splitlines())) for each in ARCHITECTURES}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_entry_compiles_fits_and_has_no_atomics(builds, architecture):
    for key, settings in launching.TABLE.items():
        kernel, _, variant = key.split("/")[0].partition(".")
        if variant == "resident" and architecture == 80:
            continue
        compiled = [build["constants"] for build in builds[architecture] if build["kernel"] == kernel]
        wanted = {name: value for name, value in settings.items() if name != "occupancy"}  # that only sizes the grid
        assert any(wanted.items() <= constants.items() for constants in compiled), key
    assert [
        build for build in builds[architecture] if build["atomics"] or build["shared"] > SHARED_MEMORY[architecture]
    ] == []


def test_nothing_spills_on_sm_90(builds):
    assert [build for build in builds[90] if build["spilled"]] == []


def test_the_products_use_tensor_cores(builds):
    products = ("cell", "scan", "input_gradients", "weight_gradients")
    assert {build["tensor_cores"] for build in builds[90] if build["kernel"].startswith(products)} == {True}


if __name__ == "__main__":
    compile_all(*sys.argv[2:])
