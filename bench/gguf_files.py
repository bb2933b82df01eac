"""Writes a Llama-style model for llama.cpp, which is given token ids and so needs no vocabulary."""

import ctypes
from pathlib import Path
from typing import Any

import gguf
import llama_cpp


def _interleaved(weight: Any, heads: int) -> Any:
    """llama.cpp rotates neighbouring features, and `transformers` those half a head apart."""
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def _write_halves(model: Any, path: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name:
            weight = _interleaved(weight, config.num_attention_heads)
        elif "k_proj" in name:
            weight = _interleaved(weight, config.num_key_value_heads)
        stored = weight.half() if weight.dim() > 1 else weight.float()
        writer.add_tensor(names.get_name(name, (".weight",)), stored.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(model: Any, paths: dict[str, Path]) -> None:
    """A file for each type, such as Q4_0, by llama.cpp's own quantiser."""
    halves = next(iter(paths.values())).with_suffix(".f16")
    _write_halves(model, halves)
    for kind, path in paths.items():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(halves), bytes(path), ctypes.byref(settings)) != 0:
            raise RuntimeError(f"llama.cpp cannot write {path}")
    halves.unlink()
