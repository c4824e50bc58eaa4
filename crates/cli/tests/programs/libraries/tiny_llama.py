"""Writes a Llama model with seeded random weights, which says words such as `w17`.

Usage: tiny_llama.py FILE.gguf
"""

import sys

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import TokenType

LAYERS, WIDTH, HIDDEN, HEADS, SHARED_HEADS, WORDS = 3, 256, 512, 4, 2, 61
# Each kind of weight takes another way through the backend: rocBLAS, or ggml's own kernels.
TYPES = [Type.F16, Type.Q8_0, Type.Q4_0]

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(256)
writer.add_block_count(LAYERS)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(HIDDEN)
writer.add_head_count(HEADS)
writer.add_head_count_kv(SHARED_HEADS)
writer.add_rope_dimension_count(WIDTH // HEADS)
writer.add_layer_norm_rms_eps(1e-5)

tokens = {"<unk>": TokenType.UNKNOWN}
tokens |= dict.fromkeys(["<s>", "</s>"], TokenType.CONTROL)
tokens |= {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
tokens |= {f"\u2581w{word}": TokenType.NORMAL for word in range(WORDS)}
writer.add_tokenizer_model("llama")
writer.add_token_list(list(tokens))
writer.add_token_types(list(tokens.values()))
writer.add_token_scores([0.0] * len(tokens))

# With this seed, each of the 24 words that the test asks for leads the next best by 0.05 or more,
# so the way that a backend rounds does not decide it.
random = np.random.default_rng(154)


def weights(rows, columns):
    return np.float32(random.standard_normal((rows, columns)) / np.sqrt(columns))


def add(name, values, kind=Type.F32):
    writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)


def add_norm(name):
    add(name, np.float32(random.uniform(0.5, 1.5, WIDTH)))


add("token_embd", weights(len(tokens), WIDTH) * 8, Type.F16)
for layer, kind in enumerate(TYPES):
    shared = WIDTH // HEADS * SHARED_HEADS
    for name, shape in {
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (shared, WIDTH),
        "attn_v": (shared, WIDTH),
        "attn_output": (WIDTH, WIDTH),
        "ffn_gate": (HIDDEN, WIDTH),
        "ffn_up": (HIDDEN, WIDTH),
        "ffn_down": (WIDTH, HIDDEN),
    }.items():
        add(f"blk.{layer}.{name}", weights(*shape), kind)
    add_norm(f"blk.{layer}.attn_norm")
    add_norm(f"blk.{layer}.ffn_norm")
add_norm("output_norm")
output = weights(len(tokens), WIDTH)
output[:-WORDS] = 0
add("output", output, Type.F16)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
