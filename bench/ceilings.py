"""Holds each CPU kernel to its ceiling, and the large products to PyTorch's at the same shapes.

A kernel's ceiling is the longer of two times: its FLOPs at the rate of a loop of multiply-adds, and its bytes
at the rate of a loop that only reads. Each figure is the best of its rounds.
"""

import argparse
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from workloads import PROGRAM


@dataclass(frozen=True, order=True)
class Rates:
    flops: float  # in a second
    bytes: float


SIMD_HELP = "Burnish's instruction set; avx2 holds PyTorch to it too"


def describe_processor() -> str:
    """A virtual machine often hides the model's name, so its numbers and its dot products are given too."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    features = (facts.get("flags") or facts.get("Features", "")).split()
    wanted = ("avx2", "avx512f", "avx512_bf16", "avx512_vnni", "avx_vnni", "amx_bf16", "asimddp", "bf16")
    numbers = [f"{name} {facts[name]}" for name in ("cpu family", "model", "CPU part") if name in facts]
    details = ", ".join([*numbers, *(name for name in wanted if name in features)])
    return (
        f"{len(os.sched_getaffinity(0))} cores of {facts.get('model name', platform.machine())} ({details})"
    )


def hold_peers_to(simd: str) -> None:
    """So that a machine with AVX-512 can stand in for one without. It reaches the processes started later."""
    if simd == "avx2":
        os.environ.update(
            ATEN_CPU_CAPABILITY="avx2", MKL_ENABLE_INSTRUCTIONS="AVX2", ONEDNN_MAX_CPU_ISA="AVX2"
        )


def run_kernels(program: str, pattern: str, *flags: str) -> dict[str, Rates]:
    """The best rates of each benchmark of the kernel_bench that was built with `program`."""
    bench = Path(program).parent / "bench" / "kernel_bench"
    if not bench.exists():
        sys.exit(f"{bench} is missing; ./test.sh builds it")
    command = [str(bench), f"--benchmark_filter={pattern}", "--benchmark_format=json", *flags]
    best: dict[str, Rates] = {}
    for run in json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["benchmarks"]:
        if run["run_type"] == "iteration":
            name, rates = run["name"].partition("/real_time")[0], Rates(run["FLOP"], run["bytes"])
            best[name] = max(rates, best.get(name, rates))
    return best


def peak_flops(program: str, simd: str = "auto") -> float:
    flags = ["--benchmark_min_time=0.05", "--benchmark_repetitions=10", simd]
    return run_kernels(program, "multiply_add", *flags)["ceiling/multiply_add"].flops


def peer_rates(names: list[str]) -> dict[str, float]:
    """PyTorch's FLOP/s in fp32: with its BLAS, or with oneDNN if that is faster. As in kernel_bench, it takes
    turns among more tensors than the caches hold."""
    import torch

    def rate(rows: int, inputs: int, outputs: int, backward: bool, one_dnn: bool) -> float:
        depth, width = (outputs, inputs) if backward else (inputs, outputs)
        copies = 1 + (96 << 20) // (4 * (rows * (inputs + outputs) + inputs * outputs))
        sets = [
            (torch.rand(rows, depth), torch.rand(outputs, inputs), torch.rand(rows, width))
            for _ in range(copies)
        ]
        if one_dnn:
            sets = [
                (x.to_mkldnn(), (w.t().contiguous() if backward else w).to_mkldnn(), y) for x, w, y in sets
            ]
        for _ in range(2):  # the first warms up
            start = time.perf_counter()
            for x, weight, y in sets:
                if one_dnn:
                    torch.nn.functional.linear(x, weight)
                else:
                    torch.mm(x, weight if backward else weight.t(), out=y)
        return 2 * copies * rows * inputs * outputs / (time.perf_counter() - start)

    rates = {}
    for name in names:
        rows, inputs, outputs = map(int, name.split("/")[1].split("x"))
        rates[name] = max(
            rate(rows, inputs, outputs, name.endswith("backward"), one_dnn)
            for one_dnn in {False, torch.backends.mkldnn.is_available()}
        )
    return rates


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=PROGRAM)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side")
    parser.add_argument("--simd", default="auto", help=SIMD_HELP)
    parser.add_argument("--precision", default="fp32", help="Burnish's; the ceiling and PyTorch stay in fp32")
    arguments = parser.parse_args(words)
    hold_peers_to(arguments.simd)
    ours: dict[str, Rates] = {}
    theirs: dict[str, float] = {}
    with multiprocessing.Pool(1) as pool:  # so that this process stays small
        for _ in range(arguments.rounds):
            for name, rates in run_kernels(
                arguments.program, ".", "--benchmark_min_time=0.05", arguments.simd, arguments.precision
            ).items():
                ours[name] = max(rates, ours.get(name, rates))
            products = [name for name in ours if name.split("/")[1].count("x") == 2 and "nf4" not in name]
            for name, rate in pool.apply(peer_rates, (products,)).items():
                theirs[name] = max(rate, theirs.get(name, 0))
    peak = max(ours.pop("ceiling/multiply_add").flops, peak_flops(arguments.program, arguments.simd))
    bandwidth = ours.pop("ceiling/read").bytes
    print(f"The ceilings are {peak / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.1f} GB/s.\n")
    print("| Kernel | GFLOP/s | GB/s | Bound by | Share of ceiling | PyTorch's GFLOP/s |")
    print("|---|---|---|---|---|---|")
    for name, rates in sorted(ours.items(), key=lambda item: item[0].rpartition("/")[0]):
        share, bound = max((rates.flops / peak, "FLOPs"), (rates.bytes / bandwidth, "bytes"))
        flops, peer = (f"{rate / 1e9:.0f}" if rate else "" for rate in (rates.flops, theirs.get(name)))
        print(f"| `{name}` | {flops} | {rates.bytes / 1e9:.1f} | {bound} | {share:.0%} | {peer} |")


if __name__ == "__main__":
    main()
