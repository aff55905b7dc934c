"""Write each case's int4.json: the reference's answers on the weights that a cleave binary's int4 holds.

    python int4.py CLEAVE [--only GLOBS]      (needs torch, transformers, safetensors, and x86 with AVX2)

Run it after adding a case or changing the quantizer. cleave supplies only codes and grids. They are
expanded here, and refused if they are further from the checkpoint than plain rounding is.
"""

import argparse
import fnmatch
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from check import has_router, rms
from make import Model, Weights, is_table, logprobs, reference, round_trip, store
from mpt_reference import Config
from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode
from transformers import logging

# Near ties fall differently without fused multiply-adds, which only the portable set on x86 lacks.
KERNELS = ("avx2", "portable")
GROUPS = {4: 64, 8: 128}
MOST_WEIGHT_ERROR = 1.1  # times that of plain rounding; one bit less doubles it
POSITIONS = ("wpe.", "embed_positions.")


def unpack(words: torch.Tensor, bits: int, count: int) -> torch.Tensor:
    """The first codes of each row, as signed numbers."""
    codes = (words[..., None] >> torch.arange(0, 32, bits)) & (2**bits - 1)
    return codes.flatten(1)[:, :count] - 2 ** (bits - 1)


def expand(stored: Weights, module: str) -> tuple[torch.Tensor, int]:
    """Take a module's codes and grids out of `stored`, and return its weight and its bits."""
    scales, zeros = stored.pop(f"{module}.weight_scale"), stored.pop(f"{module}.weight_zero_point", None)
    if f"{module}.weight" in stored:  # Conv1D has a code in each byte, and its inputs first
        codes, bits, inputs = stored.pop(f"{module}.weight"), 4, 0
    else:
        height, width = stored.pop(f"{module}.weight_shape").tolist()
        words = stored.pop(f"{module}.weight_packed")
        bits, inputs = 8 if words.shape[1] == (width + 3) // 4 else 4, 1
        codes = unpack(words, bits, width)
        zeros = None if zeros is None else unpack(zeros.T, bits, height).T
    group = codes.shape[inputs] // scales.shape[inputs]
    levels = codes.float() - (0 if zeros is None else zeros.repeat_interleave(group, inputs))
    return levels * scales.float().repeat_interleave(group, inputs), bits


def quantize(command: list[str], folder: Path, symmetric: bool) -> tuple[Weights, Weights]:
    """The floats that `cleave quantize` writes, and its other matrices, expanded and held to the bound."""
    with tempfile.TemporaryDirectory() as tmp:
        subprocess.run([*command, "-m", str(folder), "-o", tmp, *["--symmetric"] * symmetric], check=True)
        stored = load_file(f"{tmp}/model.safetensors")
    originals: Weights = {}
    expanded: Weights = {}
    for file in [*folder.glob("*.safetensors"), *folder.glob("*.bin")]:
        originals |= torch.load(file, weights_only=False) if file.suffix == ".bin" else load_file(file)
    for module in [name.removesuffix(".weight_scale") for name in stored if name.endswith(".weight_scale")]:
        name = f"{module}.weight"
        inputs = 0 if name in stored else 1
        expanded[name], bits = expand(stored, module)
        original = originals[name if name in originals else name.partition(".")[2]].float()
        rounded = round_trip(original.movedim(inputs, 1), bits, GROUPS[bits], symmetric).movedim(1, inputs)
        error, plain = expanded[name].dist(original), rounded.dist(original)
        if not error <= MOST_WEIGHT_ERROR * plain:
            raise SystemExit(f"{folder.name}: {name} has {error / plain:.2f} times plain rounding's error")
    return stored, expanded


def held_table(command: list[str], table: torch.Tensor, symmetric: bool) -> torch.Tensor:
    """A table that is written as floats gets 8 bits while loading: the same as a Llama's head gets."""
    vocab, hidden = table.shape
    config = {"model_type": "llama", "vocab_size": vocab, "hidden_size": hidden, "num_hidden_layers": 1}
    config |= {"intermediate_size": hidden, "num_attention_heads": 1, "head_dim": 8}
    shapes: dict[str, tuple[int, ...]] = {f"self_attn.{x}_proj": (8, hidden) for x in "qkv"}
    shapes |= {f"mlp.{x}_proj": (hidden, hidden) for x in ("gate", "up", "down")}
    shapes |= {"self_attn.o_proj": (hidden, 8)}
    weights = {f"layers.0.{k}": torch.zeros(shape) for k, shape in shapes.items()}
    for norm in "norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm":
        weights[norm] = torch.ones(hidden)
    weights = {f"model.{k}.weight": v for k, v in (weights | {"embed_tokens": table.clone()}).items()}
    with tempfile.TemporaryDirectory() as tmp:
        store(weights | {"lm_head.weight": table}, Path(tmp), {"config": config})
        _, expanded = quantize(command, Path(tmp), symmetric)
    return expanded["lm_head.weight"]


class Rounded(TorchFunctionMode):
    """Products with weights take 8-bit activations in blocks of 64, and give fp16, as the cache holds."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.weights = {p.untyped_storage().data_ptr() for p in model.parameters()}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        at = {"linear": 0, "matmul": 0, "addmm": 1}.get(func.__name__)
        if at is None or args[at + 1].untyped_storage().data_ptr() not in self.weights:
            return func(*args, **kwargs or {})
        inputs = round_trip(args[at], 8, symmetric=True)
        return func(*args[:at], inputs, *args[at + 1 :], **kwargs or {}).half().float()


def make(cleave: str, folder: Path, case: Config) -> None:
    ids = torch.tensor(json.loads((folder / "expected.json").read_text())["ids"])
    routed = has_router(case["config"])  # experts are written only without zero points
    answers, errors = [], []
    for kernels in KERNELS:
        command = [cleave, "quantize", "--dtype", "int4", "--kernels", kernels]
        floats, expanded = quantize(command, folder, routed)
        for name, weight in floats.items():
            if is_table(name) and weight.dim() == 2 and not any(part in name for part in POSITIONS):
                expanded[name] = held_table(command, weight, routed)
        model = reference(case, floats | expanded)
        exact = logprobs(model, ids).tolist()
        with Rounded(model):
            errors.append(rms(logprobs(model, ids).tolist(), exact, routed))
        answers.append([round(x, 4) for x in exact])
    # cleave's rounding is another draw of the same noise, which a few positions can dominate.
    result = {"symmetric": routed, "logprobs": answers, "max_rms_error": round(3 * max(errors), 4)}
    (folder / "int4.json").write_text(json.dumps(result) + "\n")
    print(folder.name, result["max_rms_error"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cleave")
    parser.add_argument("--only", default="*", help="comma-separated globs of case names")
    args = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    here = Path(__file__).parent
    for name, case in json.loads((here / "cases.json").read_text()).items():
        if any(fnmatch.fnmatch(name, glob) for glob in args.only.split(",")):
            make(args.cleave, here / "models" / name, case)


if __name__ == "__main__":
    main()
