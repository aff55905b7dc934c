"""Strings on which tokenizers tend to disagree."""

import random

PROSE = """Once upon a time, the ranks didn't agree. They'd cut the weights, and we'll say it's fine; I'm
sure you've heard that they're done in 2024 with 1234567 tokens and 3.14159 seconds to spare! IT'S
THE END, isn't it? def main(argv): return [x + 1 for x in range(100) if x % 2 == 0] # a comment"""
WORDS = PROSE.split()
SPACES = [
    *[" ", " ", " ", "  ", "   ", "    ", " " * 9, " " * 30, "\n", "\n\n", "\r\n", "\r", "\t", "\t\t"],
    *[" \n", "\n  ", " \r\n \n ", "\v", "\f", "\x1c", "\x1f", "\x85", "\xa0", "\u1680", "\u180e"],
    *["\u2003", "\u200b", "\u2028", "\u2029", "\u202f", "\u3000", "\ufeff", "\u2581", "\u2581\u2581"],
]
SCRIPTS = [
    *["café", "cafe\u0301", "Ångström", "\u212b", "naïve", "Straße", "İstanbul", "ΟΔΟΣ", "Привет", "мир"],
    *["你好世界", "日本語", "こんにちは", "한국어", "\u1112\u1161\u11ab", "مرحبا", "שלום", "नमस्ते", "สวัสดี"],
    *["😀", "👩\u200d💻", "🇫🇷", "❤\ufe0f", "𝔘𝔫𝔦", "ﬁ", "ǅ", "\uff21\uff42", "a\u0323\u0307", "q\u0307\u0323"],
    *["\u0120", "\u010a", "\xad", "\ufffd", "\U0010ffff", "\ue000", "\x00", "\x01", "\x7f", "\u034f"],
]
NUMBERS = ["0", "7", "42", "123", "1234", "1000000", "1,000.50", "٣٤٥", "१२", "²", "½", "Ⅻ", "①", "x86"]
MARKS = [
    *".,!?;:()[]{}<>|\\/\"'`~@#$%^&*-_=+…。、।،«»—€\uff0c\u06d4\u2019",
    *["...", "?!", "->", "==", " .", " ,", " n't", " ' "],
    *["'s", "'S", "'t", "'RE", "'ve", "'M", "'Ll", "'d", "'\u017f", "''s"],
]
TOKENS = [
    *["<s>", "</s>", "<unk>", "<pad>", "<|endoftext|>", "<|padding|>", "<|im_start|>", "<|im_end|>"],
    *["<|begin_of_text|>", "<|eot_id|>", "<|user|>", "<|end|>", "<think>", ">>TITLE<<", "[INST]", "<tag>"],
    *["<L>", "<R>", "<LR>", "<L><R>", "word", "Word", "<0x41>", "<|endoftext", "<s", " <PRE>", "\u2581<MID>"],
]
COMBINING = "\u0300\u0301\u0308\u0316\u0323\u0327\u0334\u0345"
# Ranges that no recent version of Unicode has changed.
RANGES = [(0, 0x24F), (0x391, 0x3A1), (0x2000, 0x2064), (0x4E00, 0x9FA5), (0x1F600, 0x1F640)]


def fragment(rng: random.Random) -> str:
    roll = rng.random()
    if roll < 0.05:
        return "".join(chr(rng.randint(*rng.choice(RANGES))) for _ in range(rng.randint(1, 4)))
    if roll < 0.054:
        return rng.choice("aeo") + "".join(rng.choices(COMBINING, k=rng.randint(1, 45)))
    if roll < 0.07:
        return rng.choice("ae=1\n") * rng.randint(2, 20)
    [pool] = rng.choices([WORDS, SPACES, SCRIPTS, NUMBERS, MARKS, TOKENS], [6, 5, 3, 2, 3, 2])
    return rng.choice(["", "", " "]) + rng.choice(pool)


def mixtures(count: int, seed: int) -> list[str]:
    rng = random.Random(seed)
    return ["".join(fragment(rng) for _ in range(rng.randint(2, 12))) for _ in range(count)]


def strings(count: int = 1000) -> list[str]:
    infill = ["def f(<FILL_ME>): return", "<FILL_ME> end", "start <FILL_ME>"]
    fixed = ["", PROSE, *infill, *dict.fromkeys(SPACES), *TOKENS]
    return fixed + mixtures(count - len(fixed), seed=1)


def corpus() -> list[str]:
    """Text to train on, without the strings that become added tokens."""
    lines = mixtures(1500, seed=2)
    for token in TOKENS:
        lines = [line.replace(token, "") for line in lines]
    return lines
