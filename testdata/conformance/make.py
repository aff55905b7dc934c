"""Write tiny checkpoints in the layouts found on the Hub, with reference answers.

    python make.py cases.json models [--only GLOBS] [--seed N]      (needs torch, transformers, safetensors)

Answers come from transformers in fp32, reading files like those written here. MPT's come from
mpt_reference.py, because transformers ignores most of its options. Weights are large enough that
attention is peaked and every bias and norm matters: at the usual initial scale a wrong slope goes unseen.

A case has a `config` and may have a `layout`, a number of `parts`, a prefix to `strip` from tensor names,
and `unlike`: other values for its options, each of which has to change the answer.
"""

import argparse
import copy
import fnmatch
import json
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from check import has_router, rms
from mpt_reference import Config, MptReference
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, logging

Weights = dict[str, torch.Tensor]
Model = Any  # the annotations of transformers do not cover generate() on an auto class
SCORED, PROMPT, NEW = 72, 9, 16
TELLING = 0.002  # twice what check.py lets a log-probability be off by
EMBEDDINGS = ("wte.", "embed_tokens.", "word_embeddings.", "embed_in.", "wpe.", "embed_positions.")
HEADS = ("lm_head.", "embed_out.")


def is_table(name: str) -> bool:
    return any(part in name for part in EMBEDDINGS + HEADS)


def random_weights(config: Config) -> Weights:
    if config["model_type"] == "mpt":
        shapes = MptReference.shapes(config)
    else:
        with tempfile.TemporaryDirectory() as tmp:
            Path(tmp, "config.json").write_text(json.dumps(config))
            AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tmp)).save_pretrained(tmp)
            shapes = {k: v.shape for k, v in load_file(f"{tmp}/model.safetensors").items()}
    weights = {}
    for name, shape in sorted(shapes.items()):
        noise = torch.randn(tuple(shape))
        if name.endswith("bias"):
            weights[name] = 0.1 * noise
        elif len(shape) == 1:  # random signs keep a tied head from echoing its input
            weights[name] = (1 + 0.25 * noise) * torch.randn(tuple(shape)).sign()
        else:
            conv1d = config["model_type"] == "gpt2" and not is_table(name)
            gain, inputs = 2.5 if is_table(name) else 1.2, 0 if conv1d else 1
            weights[name] = gain * (noise - noise.mean(inputs, True)) / shape[inputs] ** 0.5
    return weights


def store(weights: Weights, folder: Path, case: Config) -> None:
    (folder / "config.json").write_text(json.dumps(case["config"], indent=1) + "\n")
    layout, parts = case.get("layout", "safetensors"), case.get("parts", 1)
    weights = {k.removeprefix(case.get("strip", "")): v for k, v in weights.items()}
    stem, ext = ("model", "safetensors") if layout == "safetensors" else ("pytorch_model", "bin")
    index: dict[str, str] = {}
    for i in range(parts):
        file = f"{stem}.{ext}" if parts == 1 else f"{stem}-{i + 1:05}-of-{parts:05}.{ext}"
        part = {k: weights[k] for k in sorted(weights)[i::parts]}
        index |= dict.fromkeys(part, file)
        if layout == "safetensors":
            save_file(part, folder / file, {"format": "pt"})
        else:
            torch.save(part, folder / file, _use_new_zipfile_serialization=layout == "bin")
    if parts > 1:
        text = json.dumps({"metadata": {}, "weight_map": index})
        (folder / f"{stem}.{ext}.index.json").write_text(text)


def round_trip(w: torch.Tensor, bits: int, group: int = 64, symmetric: bool = False) -> torch.Tensor:
    """Plain round-to-nearest along the last axis."""
    pieces = []
    for g in w.split(group, -1):
        low, high = g.amin(-1, True).clamp(max=0), g.amax(-1, True).clamp(min=0)
        if symmetric:
            high = g.abs().amax(-1, True)
            low = -high
        step = ((high - low) / (2**bits - 1 - symmetric)).clamp(min=1e-12)
        zero = (-low / step).round()
        pieces.append(((g / step + zero).round().clamp(0, 2**bits - 1) - zero) * step)
    return torch.cat(pieces, -1)


def quantized(model: Model, bits: int) -> Model:
    model = copy.deepcopy(model)
    for p in model.parameters():
        if p.dim() > 1:
            p.copy_(round_trip(p, bits))
    return model


def logprobs(model: Model, ids: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = model(input_ids=ids[None]).logits[0, :-1].double()
    return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def limits(model: Model, ids: torch.Tensor, routed: bool) -> dict[str, float]:
    exact = logprobs(model, ids).tolist()

    def error(other: Model) -> float:
        return rms(logprobs(other, ids).tolist(), exact, routed)

    bf16 = error(copy.deepcopy(model).to(torch.bfloat16))
    return {  # int8 and int4 leave room for 8-bit activations
        "bf16": round(2 * bf16, 4),
        "int8": round(4 * error(quantized(model, 8)) + bf16, 4),
        "int4": round(1.8 * error(quantized(model, 4)), 4),
    }


def answers(model: Model, config: Config) -> dict[str, Any]:
    model.generation_config = GenerationConfig(pad_token_id=0)
    settings = {"max_new_tokens": NEW, "do_sample": False, "use_cache": False}
    with_logits = {"return_dict_in_generate": True, "output_logits": True}
    for _ in range(300):  # draw until greedy output is varied, has no near tie, and beams differ
        ids = torch.randint(3, config["vocab_size"], (SCORED,))
        steps = model.generate(ids[None, :PROMPT], **settings, **with_logits)
        greedy, best = steps.sequences[0], torch.cat(steps.logits).topk(2).values
        if (best[:, 0] - best[:, 1]).min() < 0.02 or len(greedy[PROMPT:].unique()) < 7:
            continue
        beam = model.generate(ids[None, :PROMPT], num_beams=4, **settings)[0]
        if not beam.equal(greedy):
            break
    else:
        raise SystemExit("no telling prompt found: try another seed")
    assert len(greedy) == len(beam) == PROMPT + NEW
    return {
        "ids": ids.tolist(),
        "logprobs": [round(x, 6) for x in logprobs(model, ids).tolist()],
        "prompt_ids": ids[:PROMPT].tolist(),
        "greedy": greedy[PROMPT:].tolist(),
        "beam4": beam[PROMPT:].tolist(),
        "max_rms_error": limits(model, ids, has_router(config)),
    }


def reference(case: Config, weights: Weights) -> Model:
    if case["config"]["model_type"] == "mpt":
        return MptReference(case["config"], weights).eval()
    if case.get("layout") == "bin-legacy":  # torch no longer reads this container safely
        case = case | {"layout": "bin"}
    with tempfile.TemporaryDirectory() as tmp:
        store(weights, Path(tmp), case)
        loaded: Any = AutoModelForCausalLM.from_pretrained(  # only eager experts take odd widths
            tmp, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
        )
    model, info = loaded
    assert not info["missing_keys"] and not info["unexpected_keys"], info
    return model.eval()


def check_options_matter(name: str, case: Config, weights: Weights, result: dict[str, Any]) -> None:
    ids, want = torch.tensor(result["ids"]), torch.tensor(result["logprobs"])
    for path, value in case.get("unlike", {}).items():
        config = section = copy.deepcopy(case["config"])
        *parents, key = path.split(".")
        for parent in parents:
            section = section[parent]
        section[key] = value
        change = (logprobs(reference(case | {"config": config}, weights), ids) - want).abs().max()
        if not change > TELLING:
            raise SystemExit(f"{name}: {path} = {value} changes the answer by only {change:.5f}")


def make(name: str, case: Config, out: Path, seed: int) -> None:
    torch.manual_seed(zlib.crc32(name.encode()) + seed)
    folder, config = out / name, case["config"]
    folder.mkdir(parents=True, exist_ok=True)
    stored = getattr(torch, config.get("torch_dtype") or config.get("dtype") or "float32")
    weights = {k: v.to(stored) for k, v in random_weights(config).items()}
    store(weights, folder, case)
    result = answers(reference(case, weights), config)
    check_options_matter(name, case, weights, result)
    (folder / "expected.json").write_text(json.dumps(result) + "\n")
    print(name, result["max_rms_error"])


def main(write: Callable[[str, Config, Path, int], None]) -> None:
    parser = argparse.ArgumentParser(description="Write conformance cases.")
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", default="*", help="comma-separated globs of case names")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for name, case in json.loads(args.cases.read_text()).items():
        if any(fnmatch.fnmatch(name, glob) for glob in args.only.split(",")):
            write(name, case, args.out, args.seed)


if __name__ == "__main__":
    main(make)
