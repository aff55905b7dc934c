#!/usr/bin/env python3
"""Time greedy replies on servers that differ only in how they guess tokens.

    python bench/speculation.py edit http://127.0.0.1:8000 http://127.0.0.1:8001

Each prompt goes to every server in turn, and the first server is the one that the others are compared with.
One client measures decode, from a reply's first token to its last. Several clients measure the whole throughput.
"""

import argparse
import itertools
import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

CODE = '''def read_orders(path):
    """Return the orders of a file, without those that were cancelled."""
    orders = []
    with open(path, encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            fields = line.rstrip().split(";")
            if len(fields) != 4:
                raise ValueError(f"{path}:{number}: expected 4 fields")
            customer, article, count, state = fields
            if state != "cancelled":
                orders.append((customer, article, int(count)))
    return orders'''

LETTER = """Dear neighbours, the water in our building will be turned off on Tuesday from nine in the morning
until about three in the afternoon, because the main valve in the cellar has to be replaced. Please fill a few
bottles the evening before, and do not start a washing machine that morning. The plumber needs to enter the flats
on the ground floor. If you live there and cannot be at home on Tuesday, leave a key with the caretaker. When the
water returns it may be brown for a minute, which is harmless.""".replace("\n", " ")

SETTINGS = """{
  "service": "billing",
  "listen": {"host": "127.0.0.1", "port": 8080},
  "database": {"name": "invoices", "pool_size": 12, "timeout_seconds": 30},
  "retries": {"attempts": 5, "first_delay_ms": 200, "factor": 2},
  "logging": {"level": "info", "format": "json", "keep_days": 14}
}"""

PROMPTS = {
    "edit": [
        f"Rename the variable `orders` to `kept` in this function, and return the whole function.\n\n{CODE}",
        f"Repeat this letter word for word, but change Tuesday to Friday.\n\n{LETTER}",
        f"Return this JSON in full, with the port changed to 9090.\n\n{SETTINGS}",
    ],
    "chat": [
        "Why is the sea salty, while most lakes are not?",
        "How should I prepare for my first job interview?",
        "What are the differences between a process and a thread?",
        "Suggest how to spend a rainy weekend with two small children.",
    ],
}


@dataclass
class Reply:
    text: str
    tokens: int
    decode_seconds: float


def ask(server: str, prompt: str, most_tokens: int) -> Reply:
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "temperature": 0,
        "max_tokens": most_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{server}/v1/chat/completions", json.dumps(body).encode(), headers)
    text, tokens, first = "", 0, 0.0
    with urllib.request.urlopen(request) as lines:
        for event in (json.loads(line[5:]) for line in lines if line.startswith(b"data: {")):
            text += "".join(choice["delta"].get("content") or "" for choice in event["choices"])
            if text and not first:
                first = time.perf_counter()
            if usage := event.get("usage"):
                tokens = usage["completion_tokens"]
    return Reply(text, tokens, time.perf_counter() - first)


@dataclass
class Total:
    texts: list[str]
    tokens: int = 0
    seconds: float = 0

    def add(self, server: str, prompts: list[str], most_tokens: int) -> float:
        """Send the prompts all at once, and return their tokens a second."""
        start = time.perf_counter()
        with ThreadPoolExecutor(len(prompts)) as clients:
            replies = list(clients.map(lambda prompt: ask(server, prompt, most_tokens), prompts))
        tokens, seconds = sum(reply.tokens for reply in replies), time.perf_counter() - start
        if len(replies) == 1:
            tokens, seconds = tokens - 1, replies[0].decode_seconds
        self.texts += [reply.text for reply in replies]
        self.tokens += tokens
        self.seconds += seconds
        return tokens / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=PROMPTS)
    parser.add_argument("servers", nargs="+", metavar="URL")
    for name, default in {"clients": 1, "rounds": 4, "new-tokens": 160}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    args = parser.parse_args()

    totals = [Total([]) for _ in args.servers]
    speeds: list[list[float]] = [[] for _ in args.servers]
    prompts = itertools.cycle(PROMPTS[args.kind])
    for _ in range(args.rounds):
        batch = list(itertools.islice(prompts, args.clients))
        if args.clients > 1:  # so that the replies differ, and no prompt is another's prefix
            batch = [f"Question {number}: {prompt}" for number, prompt in enumerate(batch, 1)]
        for server, total, seen in zip(args.servers, totals, speeds, strict=True):
            seen.append(total.add(server, batch, args.new_tokens))

    base = totals[0]
    for server, total, seen in zip(args.servers, totals, speeds, strict=True):
        speed = total.tokens / total.seconds
        ratios = [own / first for own, first in zip(seen, speeds[0], strict=True)]
        same = sum(own == first for own, first in zip(total.texts, base.texts, strict=True))
        print(
            f"{server}: {speed:.1f} tokens/s, {speed * base.seconds / base.tokens:.2f}x "
            f"({min(ratios):.2f} to {max(ratios):.2f}), {same} of {len(base.texts)} replies the same"
        )


if __name__ == "__main__":
    main()
