"""Write the cases of the recent families, with reference answers.

    python recent.py recent.json recent [--only GLOBS] [--seed N]

It needs torch, transformers, safetensors, accelerate and compressed-tensors. A case is written only if each
change of its config in `unlike`, and blanking each kind of tensor, changes the answer, and if transformers
gives the same answer again from the written files, decoding with its cache.
"""

import copy
import itertools
import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import recent_weights
import torch
from check import has_router, rms
from make import NEW, PROMPT, SCORED, Model, Weights, logprobs, main, quantized, store
from mpt_reference import Config
from transformers import GenerationConfig

LONG_PROMPT = 57  # decoding from here crosses position 64, where a page ends


def search(model: Model, prompt: torch.Tensor, beams: int, cache: bool = False) -> list[int]:
    model.generation_config = GenerationConfig(pad_token_id=0)
    settings = {"max_new_tokens": NEW, "do_sample": False, "num_beams": beams, "use_cache": cache}
    return model.generate(prompt[None], **settings)[0, len(prompt) :].tolist()


def altered(model: Model, change: Callable[[torch.Tensor], torch.Tensor]) -> Model:
    """A copy with other parameters. Buffers stay: RoPE's frequencies must not become bf16."""
    model = copy.deepcopy(model)
    for p in model.parameters():
        p.data = change(p.data)
    return model


def answers(model: Model, scored: int, routed: bool) -> Config:
    vocab = model.config.vocab_size
    length = PROMPT if scored == SCORED else LONG_PROMPT
    shaken = [altered(model, lambda p: p * (1 + 1e-6 * torch.randn_like(p))) for _ in range(2)]
    for _ in range(60):  # as in make.py, and no router or beam may be near a tie either
        ids = torch.randint(3, vocab, (scored,))
        prompt, exact = ids[:length], logprobs(model, ids)
        greedy = search(model, prompt, 1)
        best = model(input_ids=torch.tensor([prompt.tolist() + greedy])).logits[0, length - 1 : -1].topk(2).values
        if (best[:, 0] - best[:, 1]).min() < 0.02 or len(set(greedy)) < 10:
            continue
        beam = search(model, prompt, 4)
        steady = all((logprobs(other, ids) - exact).abs().max() < 5e-4 for other in shaken)
        if beam != greedy and steady and search(shaken[0], prompt, 4) == beam:
            break
    else:
        raise SystemExit("no telling prompt found: try another seed")
    assert len(greedy) == len(beam) == NEW
    texts = [ids, *torch.randint(3, vocab, (3, scored))]
    wanted = [logprobs(model, text).tolist() for text in texts]

    def error(other: Model) -> float:
        """The worst of four texts: with experts, one text may by luck change no router's choice."""
        return max(rms(logprobs(other, text).tolist(), want, routed) for text, want in zip(texts, wanted))

    bf16 = error(altered(model, torch.Tensor.bfloat16))
    return {
        "ids": ids.tolist(),
        "logprobs": [round(x, 6) for x in exact.tolist()],
        "prompt_ids": prompt.tolist(),
        "greedy": greedy,
        "beam4": beam,
        "max_rms_error": {
            "bf16": round(2 * bf16, 4),
            "int8": round(4 * error(quantized(model, 8)) + bf16, 4),
            "int4": round(1.8 * error(quantized(model, 4)), 4),
        },
    }


def merged(config: Config, change: Config) -> Config:
    nested = {k: merged(config[k], v) for k, v in change.items() if isinstance(v, dict) and config.get(k)}
    return config | change | nested


def effects(case: Config, weights: Weights, want: Config) -> dict[str, float]:
    """How far each entry of `unlike`, and zeros for each kind of tensor, move a log-probability."""
    config, ids, exact = case["config"], torch.tensor(want["ids"]), torch.tensor(want["logprobs"])
    moved = {}
    for change in case["unlike"]:
        other = merged(config, {"text_config": change} if "text_config" in config else change)
        moved[json.dumps(change)] = (logprobs(recent_weights.text_model(other, weights), ids) - exact).abs().max().item()
    model = recent_weights.text_model(config, weights)
    kinds: dict[str, list[str]] = {}
    for name in weights:
        kinds.setdefault(re.sub(r"\.\d+\.", ".N.", name), []).append(name)
    state = model.state_dict()
    for kind, names in kinds.items():
        for name in names:
            state[name].zero_()
        moved[kind] = (logprobs(model, ids) - exact).abs().max().item()
        for name in names:
            state[name].copy_(weights[name])
    return moved


def second_route(model: Model, want: Config) -> float:
    """The largest difference from `want`, in one pass and then token by token with the cache."""
    ids, prompt = torch.tensor(want["ids"]), torch.tensor(want["prompt_ids"])
    if getattr(model.config, "time_step_limit", [0])[0]:  # transformers leaves that out when it decodes
        return float((logprobs(model, ids) - torch.tensor(want["logprobs"])).abs().max())
    assert search(model, prompt, 1, cache=True) == want["greedy"], "greedy differs"
    assert search(model, prompt, 4, cache=True) == want["beam4"], "beams differ"
    stepped = []
    past: dict[str, Any] = {}
    for token, following in itertools.pairwise(ids):
        step = model(input_ids=token.view(1, 1), use_cache=True, **past)
        key = "cache" if "cache" in step else "past_key_values"
        past = {key: step[key]}
        stepped.append(step.logits[0, 0].double().log_softmax(-1)[following])
    return (torch.stack([logprobs(model, ids), torch.stack(stepped)]) - torch.tensor(want["logprobs"])).abs().max().item()


def make(name: str, case: Config, out: Path, seed: int) -> None:
    torch.manual_seed(zlib.crc32(name.encode()) + seed)
    folder, config = out / name, case["config"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "expected.json").unlink(missing_ok=True)
    weights, stored = recent_weights.checkpoint(case)
    store(stored, folder, case)
    result = answers(recent_weights.text_model(config, weights), case.get("scored", SCORED), has_router(config))
    weakest, effect = min(effects(case, weights, result).items(), key=lambda item: item[1])
    assert effect > 0.02, f"{name}: {weakest} moves the answer by only {effect:.4f}"
    gap = second_route(recent_weights.reloaded(folder, config), result)
    assert gap < 1e-4, f"{name}: the written files give an answer that differs by {gap:.5f}"
    (folder / "expected.json").write_text(json.dumps(result) + "\n")
    print(name, result["max_rms_error"], f"routes differ by {gap:.0e}; least effect {effect:.2f}, of {weakest}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(make)
