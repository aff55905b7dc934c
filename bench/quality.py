"""Measure how far quantized weights move a model's predictions, through cleave's own kernels.

    python bench/quality.py ./cleave MODEL prose.txt      (needs transformers and Go)
    python bench/quality.py ./cleave MODEL prose.txt --calibrate other.txt --gguf model-BF16.gguf

The reference is transformers in fp32. With --gguf, llama-quantize makes Q4_0 and Q4_K_S of that file, and with
--calibrate llama-imatrix gets the same text as cleave. Both programs have to be on PATH.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[1]


def reference(name: str, windows: list[list[int]]) -> torch.Tensor:
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return torch.cat([model(torch.tensor([window])).logits[0, :-1].log_softmax(-1) for window in windows])


def distributions(model: str, dtype: str, windows: list[list[int]]) -> torch.Tensor:
    command = ["go", "run", "./bench/distributions", "-m", model, "-dtype", dtype]
    floats = subprocess.check_output(command, input=json.dumps(windows).encode(), cwd=ROOT)
    return torch.frombuffer(bytearray(floats), dtype=torch.float32)


def weight_bytes(binary: str, model: str, dtype: str) -> int:
    plan = json.loads(subprocess.check_output([binary, "plan", "--json", "--ranks=1", "-m", model, "--dtype", dtype]))
    return int(plan["ranks"][0]["weight_bytes"])


def made(path: Path, *command: str | Path) -> str:
    """Run a command unless an earlier run has left its result."""
    if not path.exists() and (done := subprocess.run(command, capture_output=True, check=False)).returncode:
        raise SystemExit(f"{command[0]} failed: {done.stderr.decode(errors='replace')[-500:]}")
    return str(path)


def candidates(args: argparse.Namespace, work: Path) -> Iterator[tuple[str, str, str]]:
    """Yield a label, a model and its dtype."""
    for dtype in args.dtypes:
        yield dtype, args.model, dtype
    if args.calibrate:
        out = work / "calibrated"
        command = [args.binary, "quantize", "-m", args.model, "--calibrate", args.calibrate, "-o", out]
        yield "int4, calibrated", made(out, *command), "auto"
    if not args.gguf:
        return
    ways: dict[str, list[str]] = {"": []}
    if args.calibrate:
        out = work / "imatrix"
        ways[" with an imatrix"] = ["--imatrix", made(out, "llama-imatrix", "-m", args.gguf, "-f", args.calibrate, "-o", out)]
    for way, flags in ways.items():
        for kind in "Q4_0", "Q4_K_S":
            out = work / f"{kind}{'-imatrix' if flags else ''}.gguf"
            yield kind + way, made(out, "llama-quantize", *flags, args.gguf, out, kind), "auto"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--dtypes", nargs="*", default=["int8", "int4"])
    parser.add_argument("--calibrate", type=Path, help="a text of another kind")
    parser.add_argument("--gguf", type=Path, help="the model in BF16 or F16")
    parser.add_argument("--keep", type=Path, help="a folder for this model's quantized files, which are then reused")
    parser.add_argument("--windows", type=int, default=4)
    parser.add_argument("--window-tokens", type=int, default=384)
    args = parser.parse_args()
    if Path(args.model).exists():
        args.model = str(Path(args.model).resolve())
    torch.set_grad_enabled(False)

    ids = AutoTokenizer.from_pretrained(args.model)(args.text.read_text(), verbose=False).input_ids
    size = args.window_tokens
    if len(ids) < args.windows * size:
        raise SystemExit(f"{args.text} has {len(ids)} tokens, and {args.windows * size} are needed")
    windows = [ids[i * size : (i + 1) * size] for i in range(args.windows)]
    exact = reference(args.model, windows)

    print("| | KL divergence | Same top token | MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        work = (args.keep or Path(scratch)).resolve()
        work.mkdir(exist_ok=True)
        for label, model, dtype in candidates(args, work):
            got = distributions(model, dtype, windows).view_as(exact)
            divergence = (exact.exp() * (exact - got)).sum(-1).mean()
            agreement = (exact.argmax(-1) == got.argmax(-1)).float().mean()
            megabytes = weight_bytes(args.binary, model, dtype) / 1e6
            print(f"| {label} | {divergence:.4f} | {agreement:.1%} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
