"""Check that transformers loads what `cleave quantize` writes, and agrees with cleave in fp32.

    python agree.py CLEAVE MODEL... [--flags="--dtype int8 --symmetric"]

Needs torch, transformers and compressed-tensors.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, logging

TOLERANCE = 0.001
TOWERS = re.compile(r"visual|vision|audio|multi_modal")


def difference(cleave: str, model: str, flags: list[str], folder: str) -> float:
    subprocess.run([cleave, "quantize", "-m", model, "-o", folder, *flags], check=True)
    config = AutoConfig.from_pretrained(folder)
    ids = torch.randint(config.get_text_config().vocab_size, (40,))
    listed = ",".join(map(str, ids.tolist()))
    score = [cleave, "score", "-m", folder, "--dtype", "fp32", "--json", "--ids", listed]
    ours = torch.tensor(json.loads(subprocess.check_output(score))["logprobs"])
    auto: Any = AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM
    loaded, report = auto.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    report["missing_keys"] = [key for key in report["missing_keys"] if not TOWERS.search(key)]
    if any(report.values()):
        raise ValueError(report)
    theirs = loaded(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    return float((ours - theirs).abs().max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cleave")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--flags", default="")
    args = parser.parse_args()
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    failures = 0
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            try:
                worst = difference(args.cleave, model, args.flags.split(), folder)
                passed, note = worst <= TOLERANCE, f"largest difference {worst:.1e}"
            except Exception as error:  # noqa: BLE001 (transformers raises all kinds)
                passed, note = False, repr(error)[:300]
        failures += not passed
        print("ok  " if passed else "FAIL", model, note, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
