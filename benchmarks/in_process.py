"""Transposing and loading beside PyTorch in one process, and with --cuda from a file to the GPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from harness import command_line, warm, workload

import tensorferry as tf
from tensorferry import _core
from tensorferry.tensors.tensor import view_of


def compare(title: str, candidates: Mapping[str, Callable[[], object]], rounds: int) -> None:
    """The first candidate is ours."""
    times: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(rounds + 1):
        for name, function in candidates.items():
            time.sleep(0.05)  # PyTorch's threads spin for a while after their work.
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    mine, *others = (statistics.median(runs[1:]) for runs in times.values())
    ratios = [
        f"{name} {t * 1000:.1f} ms: {t / mine:.2f}x" for name, t in zip(list(times)[1:], others, strict=True)
    ]
    print(" | ".join([f"{title:38}{mine * 1000:7.1f} ms", *ratios]), flush=True)


def transpose(dtype: torch.dtype, threads: int, runs: int) -> None:
    matrix = torch.randn(4096, 4096).to(dtype)
    out = torch.empty_like(matrix)
    view, target = view_of(tf.Tensor.from_array(matrix).T), out.view(torch.uint8).numpy()
    torch.set_num_threads(threads)
    _core.set_thread_count(threads)
    _core.materialize(view, target)
    assert torch.equal(out, matrix.t())
    candidates = {
        "ours": lambda: _core.materialize(view, target),
        "out.copy_(a.t())": lambda: out.copy_(matrix.t()),
    }
    compare(f"transpose {dtype}, threads: {threads}", candidates, runs)


def touch(state: Mapping[str, torch.Tensor]) -> float:
    return sum(tensor.view(-1)[::1024].sum().item() for tensor in state.values())


def load(folder: Path, runs: int) -> None:
    archive, flat = workload("2g.pt", folder), workload("2g.safetensors", folder)
    for path, name, peer in (
        (archive, "torch.load(mmap=True)", lambda: torch.load(archive, mmap=True)),
        (flat, "load_file", lambda: safetensors.torch.load_file(flat)),
    ):
        warm(path)
        candidates = {"ours": lambda path=path: touch(tf.load(path)), name: lambda peer=peer: touch(peer())}
        compare(f"load {path.name}, every page touched", candidates, runs)


def file_to_gpu(folder: Path, runs: int) -> None:
    path = workload("2g.safetensors", folder)
    warm(path)

    def with_tensorferry() -> None:
        with tf.open(path) as checkpoint:
            for tensor in checkpoint.values():
                tensor.T.torch(device="cuda")
        torch.cuda.synchronize()

    def with_torch() -> None:
        for tensor in safetensors.torch.load_file(path).values():
            tensor.cuda().permute(1, 0).contiguous()
        torch.cuda.synchronize()

    compare("file to GPU, transposed", {"ours": with_tensorferry, "upload + permute": with_torch}, runs)


def main() -> None:
    parser = command_line(__doc__, runs=15)
    parser.add_argument("--cuda", action="store_true", help="needs the CUDA build and a GPU")
    options = parser.parse_args()
    if options.cuda:
        _core.require_cuda()
        file_to_gpu(options.folder, options.runs)
        return
    for threads in sorted({1, _core.thread_count()}):
        for dtype in (torch.float32, torch.bfloat16):
            transpose(dtype, threads, options.runs)
    load(options.folder, options.runs)


if __name__ == "__main__":
    main()
