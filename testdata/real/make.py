"""Write expected.json: transformers' answers for small real models.

Tokens come from fp32. Log-probabilities come from fp64, with the error that transformers itself
makes in fp32: Pythia's logits exceed 1,000, so its fp32 results are too coarse to be the reference.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "ibm-granite/granite-4.0-350m",
]
PROMPTS = ["Once upon a time", "def fibonacci(n):\n    ", "Naïve café owners in 東京 said: “In 2024, we"]
NEW_TOKENS = 32


def logprobs(model: Any, ids: torch.Tensor) -> Any:
    return model(ids[None]).logits[0, :-1].double().log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def answers(model: Any, fp64: Any, tokenizer: Any, prompt: str) -> dict[str, Any]:
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    greedy = model.generate(ids, max_new_tokens=NEW_TOKENS)[0]
    beam = model.generate(ids, max_new_tokens=NEW_TOKENS, num_beams=4)[0]
    exact = logprobs(fp64, greedy)
    start = ids.shape[1]
    return {
        "prompt": prompt,
        "prompt_ids": ids[0].tolist(),
        "greedy": greedy[start:].tolist(),
        "text": tokenizer.decode(greedy[start:], skip_special_tokens=True),
        "beam4": beam[start:].tolist(),
        "ids": greedy.tolist(),
        "logprobs": [round(x, 5) for x in exact.tolist()],
        "fp32_error": round((logprobs(model, greedy) - exact).abs().max().item(), 5),
    }


def main() -> None:
    torch.set_grad_enabled(False)
    expected = {}
    for name in MODELS:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        model.generation_config = GenerationConfig(pad_token_id=0)  # no EOS
        fp64 = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64)
        tokenizer = AutoTokenizer.from_pretrained(name)
        expected[name] = [answers(model, fp64, tokenizer, prompt) for prompt in PROMPTS]
    Path(__file__).with_name("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
