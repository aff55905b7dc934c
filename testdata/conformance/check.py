#!/usr/bin/env python3
"""Hold a cleave binary to the reference answers in models/. Standard library only.

    check.py ./cleave --only 'mpt*' --ranks 1,2,3,8 --dtypes fp32,bf16 [-- MORE FLAGS]

fp32: every log-probability within 0.001, and the same greedy and 4-beam tokens.
bf16, int8, int4: within the case's max_rms_error; int8 and int4 also stay as close to their
own first rank count as int8 must stay to fp32, because the quantized weights are the same.
int4: also within the far tighter limit of the case's int4.json, if it has one, of the reference's
answers on the very weights that int4 holds.
"""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any


class Mismatch(Exception):
    pass


def has_router(config: dict[str, Any]) -> bool:
    config = config.get("text_config") or config
    return any(config.get(key) for key in ("num_experts", "num_local_experts", "n_routed_experts"))


def rms(got: list[float], want: list[float], routed: bool) -> float:
    """RMS error. A router may pick another expert at a near tie, so it is spared the five worst positions."""
    errors = sorted((a - b) ** 2 for a, b in zip(got, want, strict=True))[: -5 if routed else None]
    return math.sqrt(sum(errors) / len(errors))


def run(command: list[str], ids: list[int]) -> Any:
    command = [*command, "--json", "--ids", ",".join(map(str, ids))]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
        if done.returncode:
            raise Mismatch(f"{command[1]} exited {done.returncode}: {done.stderr.strip()[-200:]}")
        return json.loads(done.stdout)
    except (OSError, subprocess.TimeoutExpired, json.JSONDecodeError) as error:
        raise Mismatch(f"{command[1]}: {error}") from error


def score(binary: str, flags: list[str], want: Any) -> list[float]:
    got: list[float] = run([binary, "score", *flags], want["ids"]).get("logprobs", [])
    if len(got) != len(want["logprobs"]) or not all(map(math.isfinite, got)):
        raise Mismatch(f"want {len(want['logprobs'])} finite logprobs, got {got[:3]}... ({len(got)})")
    return got


def check(binary: str, flags: list[str], dtype: str, want: Any, first: list[float]) -> list[float]:
    got = score(binary, flags, want)
    if dtype == "int4" and (int4 := want.get("int4")):
        held = score(binary, [*flags, "--symmetric"], want) if int4["symmetric"] else got
        error = min(rms(held, answer, want["routed"]) for answer in int4["logprobs"])
        if error > int4["max_rms_error"]:
            raise Mismatch(f"error {error:.4f} over {int4['max_rms_error']} on the weights of int4.json")
    if dtype != "fp32":
        limits = want["max_rms_error"]
        if (error := rms(got, want["logprobs"], want["routed"])) > limits[dtype]:
            raise Mismatch(f"error {error:.4f} over {limits[dtype]}")
        if first and (error := rms(got, first, want["routed"])) > limits["int8"]:
            raise Mismatch(f"differs from the first rank count by {error:.4f}")
        return got
    if (error := max(abs(a - b) for a, b in zip(got, want["logprobs"], strict=True))) > 1e-3:
        raise Mismatch(f"logprobs off by up to {error:.4f}")
    for key, beams in ("greedy", "1"), ("beam4", "4"):
        decoding = ["--max-new-tokens", str(len(want[key])), "--ignore-eos", "--num-beams", beams]
        ids = run([binary, "generate", *flags, *decoding], want["prompt_ids"]).get("ids")
        if ids != want[key]:
            raise Mismatch(f"{key}: got {ids}, want {want[key]}")
    return got


def main() -> int:
    argv = sys.argv[1:]
    cut = argv.index("--") if "--" in argv else len(argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--models", type=Path, default=Path(__file__).parent / "models")
    parser.add_argument("--only", default="*", help="comma-separated globs of case names")
    parser.add_argument("--ranks", default="1,2,3,8")
    parser.add_argument("--dtypes", default="fp32,bf16,int8,int4")
    args = parser.parse_args(argv[:cut])
    passed = failed = 0
    for case in sorted({case for glob in args.only.split(",") for case in args.models.glob(glob)}):
        want = json.loads((case / "expected.json").read_text())
        want["routed"] = has_router(json.loads((case / "config.json").read_text()))
        if (case / "int4.json").exists():
            want["int4"] = json.loads((case / "int4.json").read_text())
        for dtype in args.dtypes.split(","):
            first: list[float] = []
            for ranks in args.ranks.split(","):
                flags = ["-m", str(case), "--ranks", ranks, "--dtype", dtype, *argv[cut + 1 :]]
                try:
                    got = check(args.binary, flags, dtype, want, first)
                    first, passed = first or got, passed + 1
                except Mismatch as why:
                    failed += 1
                    print(f"FAIL {case.name} {dtype} ranks={ranks}: {why}")
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0 or passed == 0)


if __name__ == "__main__":
    sys.exit(main())
