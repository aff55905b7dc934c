"""Write expected.json: transformers' answers in fp32 for small real models."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "EleutherAI/pythia-70m"]
PROMPTS = ["Once upon a time", "def fibonacci(n):\n    ", "Naïve café owners in 東京 said: “In 2024, we"]
NEW_TOKENS = 32


def answers(model: Any, tokenizer: Any, prompt: str) -> dict[str, Any]:
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    greedy = model.generate(ids, max_new_tokens=NEW_TOKENS)[0]
    beam = model.generate(ids, max_new_tokens=NEW_TOKENS, num_beams=4)[0]
    logprobs = model(greedy[None]).logits[0, :-1].double().log_softmax(-1).gather(1, greedy[1:, None])
    start = ids.shape[1]
    return {
        "prompt": prompt,
        "prompt_ids": ids[0].tolist(),
        "greedy": greedy[start:].tolist(),
        "text": tokenizer.decode(greedy[start:], skip_special_tokens=True),
        "beam4": beam[start:].tolist(),
        "ids": greedy.tolist(),
        "logprobs": [round(x, 5) for x in logprobs[:, 0].tolist()],
    }


def main() -> None:
    torch.set_grad_enabled(False)
    expected = {}
    for name in MODELS:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        model.generation_config = GenerationConfig(pad_token_id=0)  # no EOS
        tokenizer = AutoTokenizer.from_pretrained(name)
        expected[name] = [answers(model, tokenizer, prompt) for prompt in PROMPTS]
    Path(__file__).with_name("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
