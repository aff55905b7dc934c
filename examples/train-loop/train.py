"""The trainer of main.go: for each line of samples, take a REINFORCE step, save the weights and report."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging


def main(name: str, folder: str) -> None:
    logging.disable_progress_bar()
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for line in sys.stdin:
        samples = json.loads(line)
        ids = torch.tensor([sample["prompt_ids"] + sample["ids"] for sample in samples])
        new = ids[:, len(samples[0]["prompt_ids"]) :]
        logits = model(ids[:, :-1]).logits[:, -new.shape[1] :]
        logprobs = logits.log_softmax(-1).gather(-1, new[..., None])[..., 0]
        rewards = (new % 2 == 0).float()
        optimizer.zero_grad()
        (-logprobs * (rewards - rewards.mean())).mean().backward()
        optimizer.step()
        model.save_pretrained(folder)
        gap = (logprobs - torch.tensor([sample["logprobs"] for sample in samples])).abs().mean()
        print(f"reward {rewards.mean():.2f}, log-probabilities {gap:.4f} from PyTorch's", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
