"""Write random blocks of each type, and the weights that the gguf package finds in them.

python make.py      (needs gguf)
"""

from pathlib import Path

import gguf
import numpy

TYPES = [
    "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS",
    "MXFP4",
]
ROWS, WIDTH = 3, 768


def main() -> None:
    random = numpy.random.default_rng(1)
    writer = gguf.GGUFWriter(Path(__file__).parent / "blocks.gguf", "none")
    for name in TYPES:
        kind = gguf.GGMLQuantizationType[name]
        size, size_in_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(256, size=(400 * WIDTH // size, size_in_bytes), dtype=numpy.uint8)
        with numpy.errstate(all="ignore"):
            largest = abs(gguf.dequantize(blocks, kind)).max(1)
        rows = blocks[(largest > 0.01) & (largest < 8)][: ROWS * WIDTH // size].reshape(ROWS, -1)
        writer.add_tensor(name, rows, raw_dtype=kind)
        writer.add_tensor(f"{name}.weights", gguf.dequantize(rows, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
