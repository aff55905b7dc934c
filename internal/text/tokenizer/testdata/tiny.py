"""Write tiny/, a byte-level tokenizer of 211 entries for tests on models with as many rows."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SIZE = 211
SPECIAL = ["<|startoftext|>", "<|padding|>", "<|endoftext|>"]
STORY = """once upon a time there was a little model that lived on two sockets. hello world, it said,
and the other rank said hello to the world in turn. then they shared the weights between them, and
each one went on with its own heads until the end of the story, when all the answers came together."""


def main() -> None:
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    covered = "".join(map(chr, range(32, 127))) + "\n\t\u00e9\u20ac\U0001f600"
    alphabet = sorted({char for word, _ in byte_level.pre_tokenize_str(covered) for char in word})
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([STORY], trainer)
    assert tokenizer.get_vocab_size() == SIZE

    folder = Path(__file__).parent / "tiny"
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": SPECIAL[2]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")


if __name__ == "__main__":
    main()
