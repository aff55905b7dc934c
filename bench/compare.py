#!/usr/bin/env python3
"""Time cleave beside its peers, in alternating rounds on the same cores.

    python bench/compare.py ./tinyllama --dtype bf16 --random-weights --cleave ./cleave
    python bench/compare.py ./tinyllama --dtype int4 --openvino ./tinyllama-int4 \\
        --llama-bench "llama-bench -rtr 1 -m tinyllama-Q4_0.gguf"

cleave and DeepSpeed get RANKS processes of THREADS threads, and the others one process with all those
threads. Every run is a fresh process that loads the model and warms up before it is timed. Prefill lasts
until the first new token, and decode is the greedy tokens after it. transformers and DeepSpeed AutoTP have
no int8 or int4 here. OpenVINO and llama-bench run the files that you name, so make those in the same dtype.
"""

import argparse
import importlib.util
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

TORCH_PEERS = ("transformers", "deepspeed")
MODULES = {"transformers": "transformers", "deepspeed": "deepspeed", "openvino": "openvino_genai"}
PHASES = ("prefill", "decode")
TORCH_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}

# Tokens per second, under the keys of `cleave bench --json`.
Speeds = dict[str, float]


class RunError(Exception):
    pass


def load_torch(args: argparse.Namespace) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    dtype = getattr(torch, TORCH_DTYPES[args.dtype])
    torch.manual_seed(1)
    auto: Any = AutoModelForCausalLM
    if args.random_weights:
        model = auto.from_config(AutoConfig.from_pretrained(args.model), dtype=dtype).eval()
    else:
        model = auto.from_pretrained(args.model, dtype=dtype).eval()
    if args.worker == "transformers":
        return model

    deepspeed = importlib.import_module("deepspeed")
    # The ranks meet in a file, because torch's TCP store listens on every interface.
    store = f"file://{args.scratch}/store"
    torch.distributed.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=args.ranks)
    return deepspeed.init_inference(model, dtype=dtype, tensor_parallel={"tp_size": args.ranks}).module


def time_torch(model: Any, prompt_tokens: int, new_tokens: int) -> Speeds:
    import torch

    def step(ids: Any, cache: Any) -> tuple[Any, Any]:
        output = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1:].argmax(-1), output.past_key_values

    random = torch.Generator().manual_seed(1)  # every rank needs the same prompt
    prompt = torch.randint(model.get_input_embeddings().num_embeddings, (1, prompt_tokens), generator=random)
    with torch.inference_mode():
        start = time.perf_counter()
        token, cache = step(prompt, None)
        prefilled = time.perf_counter()
        for _ in range(new_tokens):
            token, cache = step(token, cache)
        end = time.perf_counter()
    return {
        "prefill_tokens_per_s": prompt_tokens / (prefilled - start),
        "decode_tokens_per_s": new_tokens / (end - prefilled),
    }


def time_openvino(args: argparse.Namespace) -> Speeds:
    import numpy
    import openvino
    import openvino_genai

    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching = False
    scheduler.max_num_batched_tokens = max(args.prompt_tokens, scheduler.max_num_batched_tokens)
    pipeline = openvino_genai.LLMPipeline(
        args.openvino, "CPU", scheduler_config=scheduler, INFERENCE_NUM_THREADS=args.ranks * args.threads
    )
    vocabulary = json.loads((args.openvino / "config.json").read_text())["vocab_size"]
    prompt = openvino.Tensor(numpy.random.default_rng(1).integers(vocabulary, size=(1, args.prompt_tokens)))
    for new_tokens in (1, args.new_tokens):  # the first run compiles kernels
        result = pipeline.generate(prompt, max_new_tokens=1 + new_tokens, ignore_eos=True, do_sample=False)
    return {
        "prefill_tokens_per_s": 1000 * args.prompt_tokens / result.perf_metrics.get_ttft().mean,
        "decode_tokens_per_s": 1000 / result.perf_metrics.get_tpot().mean,
    }


def work(args: argparse.Namespace) -> None:
    """Be one process of a peer. Its figures go to a file, since the peers log to standard output."""
    rank = int(os.environ["RANK"])
    if args.worker == "deepspeed":  # as `deepspeed --bind_cores_to_rank` does
        cpus = sorted(os.sched_getaffinity(0))
        if share := len(cpus) // args.ranks:
            os.sched_setaffinity(0, cpus[rank * share :][:share])
    if args.worker == "openvino":
        speeds = time_openvino(args)
    else:
        model = load_torch(args)
        time_torch(model, args.prompt_tokens, 1)
        speeds = time_torch(model, args.prompt_tokens, args.new_tokens)
    if rank == 0:
        (args.scratch / "speeds.json").write_text(json.dumps(speeds))


def describe_failure(status: int, output: str) -> str:
    if status < 0:
        return f"killed by {signal.Signals(-status).name}"
    lines = output.strip().splitlines() or [f"exit status {status}"]
    return next((line for line in reversed(lines) if "Error" in line), lines[-1]).strip()


def await_ranks(ranks: dict[Path, subprocess.Popen[bytes]], timeout: float) -> None:
    """Wait for the processes, each listed under its log. One that fails would leave the others waiting."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        for log, process in ranks.items():
            if status := process.poll():
                raise RunError(describe_failure(status, log.read_text(errors="replace")))
        if all(process.returncode == 0 for process in ranks.values()):
            return
        time.sleep(0.2)
    raise RunError(f"no result within {timeout:g} s")


def run_peer(peer: str, args: argparse.Namespace) -> Speeds:
    if importlib.util.find_spec(MODULES[peer]) is None:
        raise RunError("not installed")
    if peer in TORCH_PEERS and args.dtype not in TORCH_DTYPES:
        raise RunError(f"not run in {args.dtype}")
    size = args.ranks if peer == "deepspeed" else 1
    environment = os.environ | {
        "OMP_NUM_THREADS": str(args.ranks * args.threads // size),
        "WORLD_SIZE": str(size),
        "LOCAL_SIZE": str(size),  # turns on DeepSpeed's shared-memory all-reduce
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(os.getpid()),  # only names DeepSpeed's shared memory
        "HF_HUB_OFFLINE": "1",
    }
    ranks: dict[Path, subprocess.Popen[bytes]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, "--worker", peer, "--scratch", scratch, *sys.argv[1:]]
        try:
            for rank in map(str, range(size)):
                log = Path(scratch, f"{rank}.log")
                with log.open("wb") as output:
                    place = environment | {"RANK": rank, "LOCAL_RANK": rank}
                    ranks[log] = subprocess.Popen(
                        command, env=place, stdout=output, stderr=output, start_new_session=True
                    )
            await_ranks(ranks, args.timeout)
        finally:
            for process in ranks.values():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)  # also ends a build of DeepSpeed's extension
                process.wait()
            for left in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_127.0.0.1_{os.getpid()}_*"):
                left.unlink()  # DeepSpeed never removes these
        return dict(json.loads(Path(scratch, "speeds.json").read_text()))


def run_cleave(args: argparse.Namespace) -> dict[str, Any]:
    """Run a round of `cleave bench`, which times llama-bench too and reports that under "peer"."""
    command = [args.cleave, "bench", "--json", "--rounds=1"]
    for name in ("model", "dtype", "ranks", "threads", "prompt_tokens", "new_tokens"):
        command.append(f"--{name.replace('_', '-')}={getattr(args, name)}")
    if args.random_weights:
        command.append("--random-weights")
    if args.llama_bench:
        command += ["--", *args.llama_bench]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=args.timeout, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"cannot run cleave: {error}")
    if done.returncode:
        sys.exit(describe_failure(done.returncode, done.stderr))
    return dict(json.loads(done.stdout))


def summarize(rounds: list[Speeds], cleave: list[Speeds] | None = None) -> str:
    """Median speeds and, for a peer, the median and range of cleave's ratio to it within a round."""
    parts = []
    for phase in PHASES:
        key = f"{phase}_tokens_per_s"
        part = f"{phase} {statistics.median(speeds[key] for speeds in rounds):.1f} tokens/s"
        if cleave:
            ratios = [ours[key] / theirs[key] for ours, theirs in zip(cleave, rounds, strict=True)]
            part += f", cleave {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        parts.append(part)
    return "; ".join(parts)


def best_of(peers: tuple[Speeds, ...]) -> Speeds:
    keys = [f"{phase}_tokens_per_s" for phase in PHASES]
    return {key: max(speeds[key] for speeds in peers) for key in keys}


def compare(args: argparse.Namespace) -> None:
    cleave: list[dict[str, Any]] = []
    rounds: dict[str, list[Speeds]] = {peer: [] for peer in args.peers + ["openvino"] * bool(args.openvino)}
    failures: dict[str, str] = {}
    for _ in range(args.rounds):
        cleave.append(run_cleave(args))
        for peer, speeds in rounds.items():
            if peer not in failures:
                try:
                    speeds.append(run_peer(peer, args))
                except RunError as error:
                    failures[peer] = str(error)
    if args.llama_bench:
        rounds["llama-bench"] = [report["peer"] for report in cleave]
    if finished := [speeds for peer, speeds in rounds.items() if peer not in failures]:
        rounds["the best peer of each round"] = [best_of(peers) for peers in zip(*finished, strict=True)]
    print(
        f"{args.dtype}, {args.ranks} ranks of {args.threads} threads, {args.prompt_tokens} prompt tokens, "
        f"{args.new_tokens} new, medians of {args.rounds} rounds"
    )
    print(f"cleave: {summarize(cleave)}")
    for peer, speeds in rounds.items():
        print(f"{peer}: {failures.get(peer) or summarize(speeds, cleave)}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="a folder with config.json")
    parser.add_argument("--random-weights", action="store_true", help="read only config.json")
    parser.add_argument("--dtype", default="bf16", choices=[*TORCH_DTYPES, "int8", "int4"])
    counts = {"prompt-tokens": 256, "new-tokens": 64, "ranks": 2, "threads": 1, "rounds": 5}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help=f"default {default}")
    parser.add_argument("--timeout", type=positive, default=900, help="seconds for one run (default 900)")
    parser.add_argument("--peers", nargs="*", choices=TORCH_PEERS, default=list(TORCH_PEERS))
    parser.add_argument("--openvino", type=Path, help="a folder from `optimum-cli export openvino`")
    parser.add_argument("--llama-bench", type=shlex.split, help="a llama-bench command with its model")
    parser.add_argument("--cleave", default="cleave", help="the binary (default from PATH)")
    parser.add_argument("--worker", choices=MODULES, help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not (args.model / "config.json").is_file():
        parser.error(f"{args.model} has no config.json")
    if args.worker:
        work(args)
    else:
        compare(args)


if __name__ == "__main__":
    main()
