"""Write checkpoints with a released `cleave quantize`, and what transformers reads from them.

    python make.py CLEAVE checkpoints/RELEASE

Needs torch, transformers and compressed-tensors.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
TOKENIZER = ROOT / "internal/text/tokenizer/testdata/tiny"
TEXT = "Once upon a time, the cat sat on the mat and said hello to the world."

# One for each stored layout: its conformance model, its dtype and any other flags.
CASES: dict[str, tuple[str, str, list[str]]] = {
    "int4-8bit-values": ("mistral-window", "int4", ["--tokenizer", str(TOKENIZER)]),
    "int4-symmetric-32": ("gptj", "int4", ["--symmetric", "--group-size", "32"]),
    "int4-tied-odd-widths": ("qwen3-layer-types", "int4", []),
    "int4-conv1d": ("gpt2", "int4", []),
    "int4-falcon": ("falcon-alibi", "int4", []),
    "int4-experts": ("mixtral", "int4", []),
    "int8": ("gpt-neox", "int8", []),
    "int8-symmetric-64": ("qwen3", "int8", ["--symmetric", "--group-size", "64"]),
}


def answers(folder: Path) -> dict[str, Any]:
    auto: Any = AutoModelForCausalLM
    model, report = auto.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise ValueError(f"{folder}: {report}")
    expected: dict[str, Any] = {}
    if (folder / "tokenizer.json").exists():
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        expected["text"], ids = TEXT, torch.tensor(tokenizer.encode(TEXT))
    else:
        ids = torch.randint(model.config.vocab_size, (48,), generator=torch.Generator().manual_seed(0))
    logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    return expected | {"ids": ids.tolist(), "logprobs": [round(value, 6) for value in logprobs.tolist()]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cleave")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    for name, (source, dtype, flags) in CASES.items():
        model, folder = ROOT / "testdata/conformance/models" / source, args.out / name
        quantize = [args.cleave, "quantize", "-m", model, "-o", folder, "--dtype", dtype, *flags]
        subprocess.run(quantize, check=True)
        (folder / "expected.json").write_text(json.dumps({"dtype": dtype} | answers(folder)) + "\n")


if __name__ == "__main__":
    main()
