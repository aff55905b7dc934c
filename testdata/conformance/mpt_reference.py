"""MPT as llm-foundry defines it, with the many options that transformers ignores."""

import math
from typing import Any

import torch
from torch.nn import functional as F
from transformers import GenerationMixin, LlamaConfig, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

Config = dict[str, Any]


def kv_heads(config: Config) -> int:
    attn = config["attn_config"]
    by_type = {"multiquery_attention": 1, "grouped_query_attention": attn.get("kv_n_heads")}
    return int(by_type.get(attn.get("attn_type")) or config["n_heads"])


def has_alibi(config: Config) -> bool:
    attn = config["attn_config"]  # a config saved by transformers leaves out "alibi": true
    return bool(attn.get("alibi", not attn.get("rope")))


def has_position_table(config: Config) -> bool:
    return config["learned_pos_emb"] and not has_alibi(config) and not config["attn_config"].get("rope")


def is_rms(settings: Config) -> bool:
    return "rmsnorm" in settings.get("norm_type", "layernorm")


def alibi_slopes(heads: int, bias_max: float) -> torch.Tensor:
    padded = 1 << (heads - 1).bit_length()
    steps = list(range(1, padded + 1))
    if padded != heads:
        steps = steps[1::2] + steps[::2]
    return torch.tensor([2 ** (-s * bias_max / padded) for s in steps[:heads]])


def rotary_embedding(config: Config) -> LlamaRotaryEmbedding:
    """Both of MPT's implementations turn half-split heads, as Llama does."""
    attn = config["attn_config"]
    parameters = {"rope_theta": float(attn.get("rope_theta", 10000)), "rope_type": "default"}
    if attn.get("rope_impl") == "hf" and attn["rope_hf_config"]["type"] != "no_scaling":
        parameters |= attn["rope_hf_config"] | {"rope_type": attn["rope_hf_config"]["type"]}
    llama: Config = {"hidden_size": config["d_model"], "num_attention_heads": config["n_heads"]}
    llama |= {"max_position_embeddings": config["max_seq_len"], "rope_parameters": parameters}
    return LlamaRotaryEmbedding(LlamaConfig(**llama))


def block_layers(config: Config) -> dict[str, tuple[tuple[int, ...], bool]]:
    """Each layer of a block, with the shape of its weight and whether it has a bias."""
    d, attn, ffn = config["d_model"], config["attn_config"], config.get("ffn_config", {})
    head, inner = d // config["n_heads"], ffn.get("ffn_hidden_size") or int(d * config["expansion_ratio"])
    kv, bias = kv_heads(config) * head, not config["no_bias"]
    rows = {"Wqkv": d + 2 * kv} if attn.get("fused_qkv", True) else {"Wq": d, "Wk": kv, "Wv": kv}
    layers: dict[str, tuple[tuple[int, ...], bool]] = {
        "norm_1": ((d,), bias and not is_rms(config)),
        "norm_2": ((d,), bias and not is_rms(config)),
        "attn.out_proj": ((d, d), bias),
        "ffn.up_proj": ((inner, d), bias),
        "ffn.down_proj": ((d, inner), bias),
    }
    layers |= {f"attn.{name}": ((n, d), config.get("attention_bias", bias)) for name, n in rows.items()}
    if ffn.get("ffn_type") == "mptglu":
        layers["ffn.gate_proj"] = layers["ffn.up_proj"]
    if attn.get("qk_ln") or attn.get("qk_gn"):
        for name, width in ("attn.q_ln", d), ("attn.k_ln", kv):
            layers[name] = ((head if attn.get("qk_gn") else width,), bias and not is_rms(attn))
    return layers


class MptReference(PreTrainedModel, GenerationMixin):
    @staticmethod
    def shapes(config: Config) -> dict[str, tuple[int, ...]]:
        d, block = config["d_model"], block_layers(config)
        layers = {f"blocks.{i}.{k}": v for i in range(config["n_layers"]) for k, v in block.items()}
        layers |= {"norm_f": block["norm_1"], "wte": ((config["vocab_size"], d), False)}
        if has_position_table(config):
            layers["wpe"] = ((config["max_seq_len"], d), False)
        shapes = {f"transformer.{k}.weight": shape for k, (shape, _) in layers.items()}
        shapes |= {f"transformer.{k}.bias": shape[:1] for k, (shape, bias) in layers.items() if bias}
        if not config.get("tie_word_embeddings", True):
            shapes["lm_head.weight"] = (config["vocab_size"], d)
        return shapes

    def __init__(self, config: Config, weights: dict[str, torch.Tensor]) -> None:
        super().__init__(PretrainedConfig.from_dict({"vocab_size": config["vocab_size"]}))
        self.spec = config
        self.slot = {k.removeprefix("transformer."): i for i, k in enumerate(weights)}
        self.tensors = torch.nn.ParameterList(w.float() for w in weights.values())

    def pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor | None]:
        bias = self.slot.get(f"{name}.bias")
        return self.tensors[self.slot[f"{name}.weight"]], None if bias is None else self.tensors[bias]

    def linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return F.linear(x, *self.pair(name))

    def norm(self, x: torch.Tensor, name: str, settings: Config) -> torch.Tensor:
        weight, bias = self.pair(name)  # a weight one head wide normalises each head alone
        x, eps = x.reshape(*x.shape[:-1], -1, len(weight)), settings.get("norm_eps", 1e-5)
        if is_rms(settings):
            return F.rms_norm(x, [len(weight)], weight, eps).flatten(-2)
        return F.layer_norm(x, weight.shape, weight, bias, eps).flatten(-2)

    def project(self, x: torch.Tensor, name: str) -> tuple[torch.Tensor, ...]:
        """Queries, keys and values, each as [batch, head, token, feature]."""
        attn, heads, groups = self.spec["attn_config"], self.spec["n_heads"], kv_heads(self.spec)
        head = x.shape[-1] // heads
        stored = ["Wqkv"] if attn.get("fused_qkv", True) else ["Wq", "Wk", "Wv"]
        qkv = torch.cat([self.linear(x, f"{name}.{part}") for part in stored], -1)
        if attn.get("clip_qkv"):
            qkv = qkv.clamp(-attn["clip_qkv"], attn["clip_qkv"])
        q, k, v = torch.split(qkv, [heads * head, groups * head, groups * head], -1)
        if attn.get("qk_ln") or attn.get("qk_gn"):  # the model's norm_type and norm_eps do not reach these
            q, k = self.norm(q, f"{name}.q_ln", attn), self.norm(k, f"{name}.k_ln", attn)
        q, k, v = (t.reshape(*t.shape[:-1], -1, head).transpose(1, 2) for t in (q, k, v))
        if attn.get("rope"):
            q, k = apply_rotary_pos_emb(q, k, *rotary_embedding(self.spec)(q, torch.arange(x.shape[1])[None]))
        return q, k.repeat_interleave(heads // groups, 1), v.repeat_interleave(heads // groups, 1)

    def attention(self, x: torch.Tensor, name: str) -> torch.Tensor:
        attn = self.spec["attn_config"]
        q, k, v = self.project(x, name)
        scores = (q @ k.mT).float() * (attn.get("softmax_scale") or q.shape[-1] ** -0.5)
        if cap := attn.get("attn_logit_softcapping"):
            scores = cap * (scores / cap).tanh()
        at = torch.arange(x.shape[1])
        ahead = at[None] - at[:, None]
        if has_alibi(self.spec):
            scores += alibi_slopes(self.spec["n_heads"], attn.get("alibi_bias_max", 8))[:, None, None] * ahead
        hidden = ahead > 0
        if (window := attn.get("sliding_window_size", -1)) != -1:
            hidden |= ahead < -window
        mixed = scores.masked_fill(hidden, -math.inf).softmax(-1).to(v.dtype) @ v
        return self.linear(mixed.transpose(1, 2).flatten(2), f"{name}.out_proj")

    def activation(self, x: torch.Tensor) -> torch.Tensor:
        arguments = dict(self.spec.get("ffn_config", {}).get("ffn_act_fn", {"name": "gelu"}))
        name = arguments.pop("name")
        return x * (1.702 * x).sigmoid() if name == "quick_gelu" else getattr(F, name)(x, **arguments)

    def mlp(self, x: torch.Tensor, name: str) -> torch.Tensor:
        up = self.linear(x, f"{name}.up_proj")
        if f"{name}.gate_proj.weight" in self.slot:
            return self.linear(self.activation(self.linear(x, f"{name}.gate_proj")) * up, f"{name}.down_proj")
        return self.linear(self.activation(up), f"{name}.down_proj")

    def forward(self, input_ids: torch.Tensor, **_: object) -> CausalLMOutput:
        x = self.pair("wte")[0][input_ids]
        if has_position_table(self.spec):
            x = x + self.pair("wpe")[0][: x.shape[1]]
        for block in (f"blocks.{i}" for i in range(self.spec["n_layers"])):
            x = x + self.attention(self.norm(x, f"{block}.norm_1", self.spec), f"{block}.attn")
            x = x + self.mlp(self.norm(x, f"{block}.norm_2", self.spec), f"{block}.ffn")
        head = "wte" if self.spec.get("tie_word_embeddings", True) else "lm_head"
        scale = self.spec.get("logit_scale") or 1
        if scale == "inv_sqrt_d_model":
            scale = self.spec["d_model"] ** -0.5
        return CausalLMOutput(logits=self.linear(self.norm(x, "norm_f", self.spec), head) * scale)
