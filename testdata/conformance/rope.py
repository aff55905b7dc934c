"""Write rope.json: transformers' rotary frequencies at the sizes of real models.

    python rope.py

The tiny checkpoints are too short to show an error in the last bits of a frequency.
"""

import json
from pathlib import Path
from typing import Any

from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

TRAINED = "original_max_position_embeddings"
BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
RAMP = {"beta_fast": 16.0, "beta_slow": 2.0, "truncate": False, "mscale": 1.0, "mscale_all_dim": 0.7}
FACTORS = {"short_factor": [1 + i / 37 for i in range(48)], "long_factor": [1.08**i for i in range(48)]}
CASES: list[tuple[int, dict[str, Any]]] = [
    (80, {"rope_type": "default", "rope_theta": 10000.0}),
    (128, {"rope_type": "linear", "rope_theta": 1e6, "factor": 3.0}),
    (128, {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, TRAINED: 8192, **BANDS}),
    (64, {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, TRAINED: 8192, **BANDS}),
    (128, {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, TRAINED: 32768}),
    (112, {"rope_type": "yarn", "rope_theta": 150000.0, "factor": None, TRAINED: 3000, **RAMP}),
    (96, {"rope_type": "longrope", "rope_theta": 10000.0, TRAINED: 4096, **FACTORS}),
]


def answer(head_size: int, parameters: dict[str, Any]) -> str:
    config = {"head_dim": head_size, "max_position_embeddings": 131072, "rope_parameters": dict(parameters)}
    written = json.loads(json.dumps({"model_type": "llama", **config}))  # transformers fills in the dict
    rope: Any = LlamaRotaryEmbedding(LlamaConfig.from_dict(config))
    frequencies = [float(f"{f:.9g}") for f in rope.inv_freq.tolist()]
    return json.dumps({"config": written, "scale": rope.attention_scaling, "frequencies": frequencies})


if __name__ == "__main__":
    Path(__file__).with_name("rope.json").write_text("[" + ",\n".join(answer(*c) for c in CASES) + "]\n")
