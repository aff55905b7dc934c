"""Write guesser.json: what the layers for multi-token prediction of the recent cases expect next.

    python guesser.py

The layer follows the DeepSeek-V3 report (arXiv 2412.19437, section 2.2): the normed embedding of a token and the
normed hidden features before it are joined and projected, pass one block, and meet the model's own head. The block
is transformers'. For the last CHAINED tokens, the layer's own result stands in for the model's features.
"""

import copy
import json
from pathlib import Path

import recent_weights
import torch
from make import Model, Weights
from safetensors.torch import load_file

HERE = Path(__file__).parent
GIVEN, CHAINED = 20, 3


def with_stacked_experts(weights: Weights) -> Weights:
    def stack(name: str) -> torch.Tensor:
        count = sum(key.startswith("mlp.experts.") and name in key for key in weights)
        return torch.stack([weights.pop(f"mlp.experts.{i}.{name}.weight") for i in range(count)])

    if "mlp.experts.0.up_proj.weight" in weights:
        gate, up, down = stack("gate_proj"), stack("up_proj"), stack("down_proj")
        weights |= {"mlp.experts.gate_up_proj": torch.cat([gate, up], 1), "mlp.experts.down_proj": down}
    return weights


def logprobs(model: Model, stored: Weights, ids: torch.Tensor) -> list[float]:
    decoder = model.get_decoder()
    if "mtp.fc.weight" in stored:
        scope, block = "mtp.", "mtp.layers.0."
        names = ["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm", "fc"]
    else:
        scope = block = f"model.layers.{len(decoder.layers)}."
        names = ["enorm", "hnorm", "shared_head.norm", "eh_proj"]
    *scales, merge = (stored[f"{scope}{name}.weight"] for name in names)
    token_norm, hidden_norm, head_norm = norms = [copy.deepcopy(decoder.norm) for _ in scales]
    for norm, scale in zip(norms, scales, strict=True):
        norm.weight.data = scale

    guesser = copy.deepcopy(decoder)
    layer = [layer for layer in guesser.layers if hasattr(layer, "self_attn")][-1]
    own = with_stacked_experts({k.removeprefix(block): v for k, v in stored.items() if k.startswith(block)})
    assert not layer.load_state_dict(own, strict=False).missing_keys
    guesser.layers, guesser.norm = torch.nn.ModuleList([layer]), head_norm
    guesser.config.layer_types = ["full_attention"]

    hidden = decoder(input_ids=ids[None, :GIVEN], use_cache=False).last_hidden_state[0]
    for count in range(GIVEN, GIVEN + CHAINED + 1):
        joined = torch.cat([token_norm(decoder.embed_tokens(ids[1 : count + 1])), hidden_norm(hidden)], -1)
        result = guesser(inputs_embeds=(joined @ merge.T)[None], use_cache=False).last_hidden_state[0]
        hidden = torch.cat([hidden, result[-1:]])
    picked = model.lm_head(result).log_softmax(-1).gather(1, ids[2:, None])[:, 0]
    return [round(x, 5) for x in picked.tolist()]


def main() -> None:
    torch.set_grad_enabled(False)
    expected = {}
    for name, case in json.loads((HERE / "recent.json").read_text()).items():
        if not case.get("mtp"):
            continue
        folder = HERE / "recent" / name
        model = recent_weights.reloaded(folder, json.loads((folder / "config.json").read_text()))
        stored = {k: v.float() for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}
        ids = json.loads((folder / "expected.json").read_text())["ids"][: GIVEN + CHAINED + 2]
        expected[name] = {"ids": ids, "given": GIVEN, "logprobs": logprobs(model, stored, torch.tensor(ids))}
    (HERE / "guesser.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
