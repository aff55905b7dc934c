"""Convert conformance cases to GGUF files without a vocabulary, and write their log-probabilities.

    python make.py CONVERTER      (needs torch, transformers, sentencepiece)

CONVERTER is the folder of a llama.cpp checkout. A case that ends in +fused is converted with the options that
join tensors. The answers are the case's own, or those of transformers where its config has to be changed.
"""

import argparse
import importlib
import json
import logging
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

CONFORMANCE = Path(__file__).parents[1] / "conformance"
CLASSES = {**MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, **MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, "mpt": "MPTForCausalLM"}

CASES = [
    "bloom", "deepseek-v3", "falcon-gqa", "gemma2", "gemma3-text", "gemma4-e", "gemma4-moe+fused", "gemma4-resaved",
    "glm4-moe-groups", "gpt-neox-serial", "gpt-oss", "gpt2-scaled", "granite", "granite-hybrid", "granite-moe",
    "lfm2", "llama-yarn-bias+fused", "llama3-rope-tied", "ministral3", "mixtral-window", "mpt-qk-ln",
    "nemotron-h-latent", "olmo3-nested", "phi3-longrope", "qwen2-window", "qwen3-moe", "qwen3-next", "qwen3_5",
    "smollm3",
]
# These replace settings that a GGUF file cannot state.
CHANGES: dict[str, dict[str, Any]] = {
    "gemma2": {"query_pre_attn_scalar": 16},
    "gemma3-text": {"query_pre_attn_scalar": 16, "sliding_window_pattern": 6, "rope_local_base_freq": 10000},
    "gemma4-resaved": {
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 1000.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
        }
    },
    "gpt-neox-serial": {"hidden_act": "gelu", "rotary_emb_base": 10000, "rotary_pct": 0.5, "rope_parameters": None},
    "gpt2-scaled": {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "activation_function": "gelu_new",
    },
    "llama-yarn-bias": {"hidden_act": "silu"},
    "mixtral-window": {"sliding_window": None, "hidden_act": "silu"},
    "nemotron-h-latent": {"mamba_hidden_act": "silu"},
    "qwen2-window": {"use_sliding_window": False, "layer_types": None, "hidden_act": "silu"},
}


def exact_type(folder: Path) -> str:
    types = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            slices = map(file.get_slice, file.keys())
            types |= {piece.get_dtype().lower() for piece in slices if len(piece.get_shape()) > 1}
    return types.pop() if types in ({"bf16"}, {"f16"}) else "f32"


def prepare(case: str, folder: Path) -> None:
    """The converter wants a class, and some keys that transformers can do without."""
    shutil.copytree(next(CONFORMANCE.glob(f"*/{case}")), folder)
    config = json.loads((folder / "config.json").read_text()) | CHANGES.get(case, {})
    config.setdefault("architectures", [CLASSES[config["model_type"]]])
    config.setdefault("n_ctx", config.get("n_positions"))
    if config["model_type"] == "nemotron_h":
        config["mamba_d_head"] = config["mamba_head_dim"]
    (folder / "config.json").write_text(json.dumps(config))
    if config["model_type"].startswith("gemma"):  # the converter counts the tokens, to cut the embedding
        size = AutoConfig.from_pretrained(folder).get_text_config().vocab_size
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": [0] * size}, "added_tokens": []}))


def answers(case: str, folder: Path) -> dict[str, Any]:
    own = json.loads((folder / "expected.json").read_text())
    ids, logprobs = own["ids"], own["logprobs"]
    if case in CHANGES:
        options = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
        table = AutoModelForCausalLM.from_pretrained(folder, **options)(torch.tensor([ids])).logits[0].log_softmax(-1)
        logprobs = [round(x, 6) for x in table[range(len(ids) - 1), ids[1:]].tolist()]
    return {"ids": ids, "logprobs": logprobs}


def convert(converter: Path, name: str, out: Path) -> dict[str, Any]:
    base = importlib.import_module("conversion.base")
    prepare_metadata = base.TextModel.prepare_metadata

    def without_vocabulary(model: Any, vocab_only: bool) -> None:
        with mock.patch.object(model, "set_vocab", lambda: model.gguf_writer.add_tokenizer_model("none")):
            prepare_metadata(model, vocab_only)

    case, _, fused = name.partition("+")
    with tempfile.TemporaryDirectory() as scratch:
        prepare(case, folder := Path(scratch, case))
        argv = ["convert", str(folder), "--outfile", str(out / f"{name}.gguf"), "--outtype", exact_type(folder)]
        argv += ["--fuse-qkv", "--fuse-gate-up-exps"] if fused else []
        if case.startswith("qwen3") and not any(b'"mtp.' in path.read_bytes() for path in folder.iterdir()):
            argv += ["--no-mtp"] if "next" in case or "3_5" in case else []
        with (
            mock.patch.object(sys, "argv", argv),
            mock.patch.object(base.TextModel, "prepare_metadata", without_vocabulary),
            # transformers 5 renames GPT-NeoX's keys, and the converter then reads the file itself.
            mock.patch.object(base, "AutoConfig", None if "neox" in case else AutoConfig),
        ):
            runpy.run_path(str(converter / "convert_hf_to_gguf.py"), run_name="__main__")
        return answers(case, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("converter", type=Path)
    args = parser.parse_args()
    sys.path[1:1] = [str(args.converter / "gguf-py"), str(args.converter)]
    logging.disable(logging.WARNING)
    out = Path(__file__).parent / "converted"
    out.mkdir(exist_ok=True)
    for name in CASES:
        (out / f"{name}.json").write_text(json.dumps(convert(args.converter, name, out)) + "\n")


if __name__ == "__main__":
    main()
