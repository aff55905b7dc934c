"""Time decoding with a JSON Schema beside free decoding, in alternating rounds on a running server.

python bench/constrained.py http://127.0.0.1:8000 [ROUNDS]
"""

import json
import statistics
import sys
import time
import urllib.request
from typing import Any

BOOK = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "year": {"type": "integer", "minimum": 1000, "maximum": 2100},
        "summary": {"type": "string", "maxLength": 300},
    },
    "required": ["title", "year", "summary"],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": BOOK}
PROMPT = "Five novels, as a JSON list of objects with a title, a year and a summary:\n"


def tokens_per_second(url: str, settings: dict[str, Any]) -> float:
    """The time is that of the whole request, so it includes preparing the schema."""
    body = json.dumps({"prompt": PROMPT, "max_tokens": 128, "temperature": 0} | settings).encode()
    start = time.perf_counter()
    with urllib.request.urlopen(url + "/v1/completions", body) as response:
        return int(json.load(response)["usage"]["completion_tokens"]) / (time.perf_counter() - start)


def main() -> None:
    url, rounds = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 7
    constrained = {"response_format": {"type": "json_schema", "json_schema": {"name": "books", "schema": SCHEMA}}}
    ratios = [tokens_per_second(url, constrained) / tokens_per_second(url, {}) for _ in range(1 + rounds)][1:]
    print(f"constrained over free: {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    main()
