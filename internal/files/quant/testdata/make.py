"""Write tiny quantized checkpoints, packed by each format's own tool, with reference answers.

    python make.py

Needs torch, transformers, safetensors, auto-gptq 0.7.1, gptqmodel 7.7.0, autoawq 0.2.7 and
compressed-tensors 0.15.0 (later ones no longer pack act-order). Only the packing code of auto-gptq and
autoawq is imported, so install them with --no-deps.

Grids are plain minimum and maximum. An answer comes from transformers in fp32, on the weights that the
tool unpacks again from what it packed.
"""

import importlib
import importlib.util
import json
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, logging

Tensors = dict[str, Tensor]
Json = dict[str, Any]
VOCABULARY, SCORED = 64, 40


def tool(name: str) -> Any:
    """Import a module without running the __init__ files above it, which want an older transformers."""
    parts = name.split(".")
    for end in range(1, len(parts)):
        if (package := ".".join(parts[:end])) not in sys.modules:
            spec = importlib.util.find_spec(package)
            assert spec, f"install {package}"
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


@dataclass
class Grid:
    bits: int
    group: int
    symmetric: bool = False
    act_order: bool = False

    def fit(self, weight: Tensor) -> tuple[nn.Linear, Tensor, Tensor, Tensor]:
        """Return a layer with weights on the grid, scales and zeros as [outputs, groups], and groups."""
        outputs, inputs = weight.shape
        index = torch.arange(inputs) // (inputs if self.group == -1 else self.group)
        if self.act_order:  # some layers that read the same value share an order, and some do not
            order = torch.Generator().manual_seed(inputs + (outputs if weight[0, 0] > 0 else 0))
            index = index[torch.randperm(inputs, generator=order)]
        groups = [weight[:, index == g] for g in range(int(index.max()) + 1)]
        low = torch.stack([g.amin(1) for g in groups], 1).clamp(max=0)
        high = torch.stack([g.amax(1) for g in groups], 1).clamp(min=0)
        top = 2**self.bits - 1
        if self.symmetric:
            high = torch.maximum(high, -low)
            low = -high
        scales = ((high - low) / top).half().float()
        zeros = torch.full_like(scales, (top + 1) / 2) if self.symmetric else (-low / scales).round()
        codes = (weight / scales[:, index] + zeros[:, index]).round().clamp(0, top)
        layer = nn.Linear(inputs, outputs, bias=False)
        layer.weight.data = scales[:, index] * (codes - zeros[:, index])
        return layer, scales, zeros, index.int()


# A packer returns a module's tensors, and the [outputs, inputs] weight that it reads back from them.
Packer = Callable[[Tensor], tuple[Tensors, Tensor]]


def auto_gptq(grid: Grid) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        outputs, inputs = weight.shape
        linear = tool("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
        packed = linear(grid.bits, grid.group, inputs, outputs, bias=True, weight_dtype=torch.float32)
        packed.pack(*grid.fit(weight))
        stored = {k: v.half() if v.is_floating_point() else v for k, v in packed.state_dict().items()}
        return stored, packed(torch.eye(inputs)).T

    return pack


def gptqmodel(grid: Grid, version: int) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        outputs, inputs = weight.shape
        convert = importlib.import_module("gptqmodel.utils.model")
        packed = importlib.import_module("gptqmodel.nn_modules.qlinear.torch").TorchLinear(
            grid.bits, grid.group, grid.symmetric, grid.act_order, inputs, outputs, bias=False
        )
        if not grid.symmetric:
            weight = torch.cat([weight[:2].abs(), weight[2:]])  # a zero point of 0 borrows in version 1
        packed.pack_original(*grid.fit(weight))
        if version == 1:
            settings = SimpleNamespace(bits=grid.bits, pack_dtype=torch.int32)
            convert.convert_gptq_v2_to_v1_format_module(packed, settings)
        stored = {k: getattr(packed, k).clone() for k in ("qweight", "qzeros", "scales", "g_idx")}
        if version == 1:
            convert.convert_gptq_v1_to_v2_format_module(packed, grid.bits, torch.int32)
        packed.scales = packed.scales.float()
        return stored, super(type(packed), packed).dequantize_weight().T

    return pack


def autoawq(group: int) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        layer, scales, zeros, _ = Grid(4, group).fit(weight)
        linear = tool("awq.modules.linear.gemm").WQLinear_GEMM
        packed = linear.from_linear(layer, 4, group, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        unpack = tool("awq.utils.packing_utils").dequantize_gemm
        return packed.state_dict(), unpack(packed.qweight, packed.qzeros, packed.scales.float(), 4, group).T

    return pack


def compressed_group(grid: Grid, layout: str, targets: list[str], **more: Any) -> Json:
    strategy = (
        {"strategy": "channel"} if grid.group == -1 else {"strategy": "group", "group_size": grid.group}
    )
    order = {"actorder": "group"} if grid.act_order else {}
    weights = {"num_bits": grid.bits, "symmetric": grid.symmetric} | strategy | order
    scheme = importlib.import_module("compressed_tensors.quantization").QuantizationScheme
    dumped: Json = scheme(targets=targets, weights=weights, format=layout, **more).model_dump(mode="json")
    return dumped


def compressed_tensors(grid: Grid, layout: str) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        schemes = importlib.import_module("compressed_tensors.quantization")
        compressors = importlib.import_module("compressed_tensors.compressors")
        scheme = schemes.QuantizationScheme(**compressed_group(grid, layout, ["Linear"]))
        compressor = compressors.BaseCompressor.get_value_from_registry(layout)
        layer, scales, zeros, index = grid.fit(weight)
        signed = (zeros - 2 ** (grid.bits - 1)).to(torch.int8)
        state = {"weight": layer.weight.data, "weight_scale": scales, "weight_zero_point": signed}
        stored = compressor.compress(state | ({"weight_g_idx": index} if grid.act_order else {}), scheme)
        return stored | {"weight_scale": scales.half()}, compressor.decompress(stored, scheme)["weight"]

    return pack


@dataclass
class Case:
    config: Json
    quantization: Json
    # The first entry whose key is part of a module's name packs it, or with None leaves it.
    packers: dict[str, Packer | None]
    # AWQ's divisors for the activations of this module.
    scaled: list[str] = field(default_factory=list)


def model(model_type: str, **more: Any) -> Json:
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_attention_heads": 4, "num_hidden_layers": 1}
    return {"model_type": model_type, "vocab_size": VOCABULARY, "torch_dtype": "float16"} | sizes | more


def gptq(grid: Grid, **more: Any) -> Json:
    values = {"bits": grid.bits, "group_size": grid.group, "sym": grid.symmetric, "desc_act": grid.act_order}
    return {"quant_method": "gptq"} | values | more


def compressed(layout: str, ignore: list[str], *groups: Json) -> Json:
    named = {f"group_{i}": group for i, group in enumerate(groups)}
    head = {"quant_method": "compressed-tensors", "quantization_status": "compressed"}
    return head | {"format": layout, "ignore": ignore, "config_groups": named}


def cases() -> dict[str, Case]:
    llama = model("llama", num_key_value_heads=2)
    phi3 = model("phi3", num_key_value_heads=2, hidden_size=128, pad_token_id=0, eos_token_id=2)
    moe = model("mixtral", num_key_value_heads=2, num_local_experts=3, intermediate_size=64)
    small = {"vocab_size": VOCABULARY, "torch_dtype": "float16", "n_head": 4, "n_layer": 1}
    gpt2 = small | {"model_type": "gpt2", "n_embd": 96, "n_inner": 64, "n_positions": 64}
    bloom = small | {"model_type": "bloom", "hidden_size": 40}
    plain, ordered, wide = Grid(4, 32, True), Grid(4, 32, act_order=True), Grid(8, 64, act_order=True)
    channel, narrow, bytes32 = Grid(4, -1, True), Grid(4, 16), Grid(8, 32)
    channel8, ordered64, any8 = Grid(8, -1, True), Grid(4, 64, act_order=True), Grid(8, -1)
    awq = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"}
    packed, plain_int = "pack-quantized", "int-quantized"
    per_token = {"num_bits": 8, "strategy": "token", "dynamic": True}
    overrides = {r"-:.*\.o_proj": {}, r"+:.*\.w2": {"bits": 8, "group_size": 32}, r".*\.w[23]": {}}
    second, rows8 = gptqmodel(narrow, 2), compressed_tensors(any8, packed)
    return {
        "autogptq-symmetric": Case(llama, gptq(plain), {".0.": auto_gptq(plain)}),
        "autogptq-channel-conv1d": Case(gpt2, gptq(channel), {".0.": auto_gptq(channel)}),
        "gptqmodel-act-order": Case(llama, gptq(ordered), {".0.": gptqmodel(ordered, 1)}),
        "gptqmodel-8-fused": Case(phi3, gptq(wide), {".0.": gptqmodel(wide, 1)}),
        "gptqmodel-v2-experts": Case(
            moe,
            gptq(narrow, checkpoint_format="gptq_v2", lm_head=True, dynamic=overrides),
            {"o_proj": None, ".gate": None, "w2": gptqmodel(bytes32, 2), ".0.": second, "lm_head": second},
        ),
        "awq-experts": Case(
            moe,
            awq | {"modules_to_not_convert": ["gate", "k_proj"]},
            {".gate": None, "k_proj": None, ".0.": autoawq(32)},
        ),
        "awq-scaled-activation": Case(
            model("gpt_neox"), awq, {".0.": autoawq(32)}, ["gpt_neox.layers.0.mlp.act"]
        ),
        "compressed-act-order": Case(
            llama,
            compressed(packed, ["lm_head", "re:.*v_proj$"], compressed_group(ordered64, packed, ["Linear"])),
            {"v_proj": None, ".0.": compressed_tensors(ordered64, packed)},
        ),
        "compressed-mixed": Case(
            llama,
            compressed(
                packed,
                [],
                compressed_group(plain, packed, ["Linear"]),
                compressed_group(any8, packed, ["lm_head", "re:.*up_proj", "Embedding"]),
            ),
            {"lm_head": rows8, "up_proj": rows8, "embed": rows8, ".0.": compressed_tensors(plain, packed)},
        ),
        "compressed-w8a8": Case(
            bloom,
            compressed(
                plain_int,
                ["lm_head"],
                compressed_group(channel8, plain_int, ["Linear"], input_activations=per_token),
            ),
            {".0.": compressed_tensors(channel8, plain_int)},
        ),
        "compressed-int-zero-points": Case(
            llama,
            compressed(plain_int, ["lm_head"], compressed_group(narrow, plain_int, ["Linear"])),
            {".0.": compressed_tensors(narrow, plain_int)},
        ),
    }


def random_weights(folder: Path) -> Tensors:
    """Weights large enough that every layer matters."""
    auto: Any = AutoModelForCausalLM
    auto.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder / "shapes")
    weights = {}
    for name, like in sorted(load_file(folder / "shapes/model.safetensors").items()):
        noise = torch.randn(like.shape)
        if like.ndim == 2:
            weights[name] = 1.5 * noise / like.shape[1] ** 0.5
        else:
            weights[name] = 0.1 * noise if name.endswith("bias") else noise.sign() + 0.25 * noise
    return {name: weight.half().float() for name, weight in weights.items()}


def write(case: Case, out: Path, scratch: Path) -> None:
    (scratch / "config.json").write_text(json.dumps(case.config))
    weights, stored = random_weights(scratch), {}
    for name, weight in weights.items():
        packer = next((p for part, p in case.packers.items() if part in name), None)
        if packer is None or weight.ndim != 2:
            stored[name] = weight.half()
            continue
        conv1d = case.config["model_type"] == "gpt2"
        tensors, unpacked = packer(weight.T.contiguous() if conv1d else weight)
        weights[name] = (unpacked.T if conv1d else unpacked).contiguous()
        stored = {name.removesuffix("weight") + k: v.contiguous() for k, v in tensors.items()} | stored

    save_file(weights, scratch / "model.safetensors", {"format": "pt"})
    reference = AutoModelForCausalLM.from_pretrained(scratch, dtype=torch.float32)
    for name in case.scaled:
        divisors = (0.5 + torch.rand(case.config["intermediate_size"])).half()
        scaled = tool("awq.modules.act").ScaledActivation(reference.get_submodule(name), divisors.float())
        reference.set_submodule(name, scaled)
        stored[name + ".scales"] = divisors
    ids = torch.randint(VOCABULARY, (SCORED,))
    logprobs = reference(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]

    out.mkdir(exist_ok=True)
    save_file(stored, out / "model.safetensors", {"format": "pt"})
    config = case.config | {"quantization_config": case.quantization}
    (out / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    answer = {"ids": ids.tolist(), "logprobs": [round(x, 6) for x in logprobs.tolist()]}
    (out / "expected.json").write_text(json.dumps(answer) + "\n")


def main() -> None:
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    torch.set_grad_enabled(False)
    for name, case in cases().items():
        torch.manual_seed(zlib.crc32(name.encode()))
        with tempfile.TemporaryDirectory() as scratch:
            write(case, Path(__file__).parent / name, Path(scratch))


if __name__ == "__main__":
    main()
