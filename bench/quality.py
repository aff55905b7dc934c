"""Compare the perplexity of cleave's int8 and int4 with fp32 and with llama.cpp's Q4_0.

    python bench/quality.py ./cleave openai-community/gpt2 prose.txt      (needs transformers, gguf)

fp32 and Q4_0 run in transformers. Q4_0 is the weights after a round trip through the gguf package,
with the embedding and the head in Q8_0.
"""

import argparse
import json
import math
import subprocess
from pathlib import Path
from typing import Any

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

Q4_0, Q8_0 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0


def reference_perplexity(model: Any, windows: list[list[int]]) -> float:
    losses = [model(ids := torch.tensor([window]), labels=ids).loss.item() for window in windows]
    return math.exp(sum(losses) / len(losses))


def round_trip(model: Any) -> int:
    """Quantize the weights in place, and return the bytes that all parameters would then take."""
    tables = {id(model.get_input_embeddings().weight), id(model.get_output_embeddings().weight)}
    sizes = {id(p): p.numel() * 4 for p in model.parameters()}
    for module in model.modules():
        weight = getattr(module, "weight", None)
        if weight is None or not (id(weight) in tables or isinstance(module, torch.nn.Linear | Conv1D)):
            continue
        kind = Q8_0 if id(weight) in tables else Q4_0
        rows = weight.T if isinstance(module, Conv1D) else weight
        packed = gguf.quantize(rows.contiguous().numpy(), kind)
        rows.copy_(torch.from_numpy(gguf.dequantize(packed, kind)))
        sizes[id(weight)] = packed.nbytes
    return sum(sizes.values())


def cleave(binary: str, flags: list[str], windows: list[list[int]]) -> tuple[float, int]:
    lines = "\n".join(json.dumps({"ids": window}) for window in windows)
    scores = subprocess.check_output([binary, "score", "--json", *flags], input=lines, text=True)
    logprobs = [x for line in scores.splitlines() for x in json.loads(line)["logprobs"]]
    plan = json.loads(subprocess.check_output([binary, "plan", "--json", *flags]))
    return math.exp(-sum(logprobs) / len(logprobs)), sum(rank["weight_bytes"] for rank in plan["ranks"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=40)
    parser.add_argument("--window-tokens", type=int, default=512)
    args = parser.parse_args()
    torch.set_grad_enabled(False)

    ids = AutoTokenizer.from_pretrained(args.model)(args.text.read_text(), verbose=False).input_ids
    size = args.window_tokens
    if len(ids) < args.windows * size:
        raise SystemExit(f"{args.text} has {len(ids)} tokens, and {args.windows * size} are needed")
    windows = [ids[i * size : (i + 1) * size] for i in range(args.windows)]

    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    exact = reference_perplexity(model, windows)
    print(f"fp32  {exact:.4f}")
    q4_0_bytes = round_trip(model)
    results = {"Q4_0": (reference_perplexity(model, windows), q4_0_bytes)}
    for dtype in "int8", "int4":
        results[dtype] = cleave(args.binary, ["-m", args.model, "--dtype", dtype], windows)
    for name, (perplexity, size) in results.items():
        print(f"{name}  {perplexity:.4f}  {100 * (perplexity / exact - 1):+.2f}%  {size} bytes")


if __name__ == "__main__":
    main()
