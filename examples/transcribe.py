"""Transcribes English speech with pretrained Whisper-tiny, from one .wootz file.

The method `encode` fills the caches of cross-attention, which `prefill` and `decode` then read.
"""

import argparse
import tempfile
import wave
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from static_cache import AttentionCache, export_decoder, greedy, with_cache
from torch import Tensor

import wootz

MODEL = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
SAMPLE_RATE = 16_000


def make_caches(config: Any, length: int) -> Any:
    return torch.nn.ModuleList(
        AttentionCache(config.decoder_attention_heads, length, config.d_model)
        for _ in range(config.decoder_layers)
    )


class Encoder(torch.nn.Module):
    """Takes the features of 30 seconds. What it makes of them stays in `audio`."""

    def __init__(self, whisper: Any, audio: Any) -> None:
        super().__init__()
        self.whisper = whisper
        self.audio = audio

    def forward(self, features: Tensor) -> None:
        encoded = self.whisper.model.encoder(features).last_hidden_state
        positions = torch.arange(encoded.shape[1])
        for layer, cache in zip(self.whisper.model.decoder.layers, self.audio, strict=True):
            attention = layer.encoder_attn
            cache.write(positions, attention.k_proj(encoded), attention.v_proj(encoded))


class Decoder(torch.nn.Module):
    """Takes new tokens [1, count] and their positions [count], and gives the next one's logits."""

    def __init__(self, whisper: Any, audio: Any, length: int) -> None:
        super().__init__()
        self.whisper = whisper
        self.audio = audio  # under the same name as in Encoder, which is how methods share it
        self.text = make_caches(whisper.config, length)

    def forward(self, tokens: Tensor, positions: Tensor) -> Any:
        body = self.whisper.model.decoder
        hidden = body.embed_tokens(tokens) + body.embed_positions.weight[positions]
        for layer, text, audio in zip(body.layers, self.text, self.audio, strict=True):
            own, rows = layer.self_attn, layer.self_attn_layer_norm(hidden)
            text.write(positions, own.k_proj(rows), own.v_proj(rows))
            hidden = hidden + own.out_proj(text.attend(own.q_proj(rows), positions))
            cross, rows = layer.encoder_attn, layer.encoder_attn_layer_norm(hidden)
            hidden = hidden + cross.out_proj(audio.attend(cross.q_proj(rows)))
            rows = layer.final_layer_norm(hidden)
            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(rows)))
        return self.whisper.proj_out(body.layer_norm(hidden[0, -1]))


def save(
    whisper: Any, features: Tensor, length: int, path: Path, target: str | None = None
) -> None:
    audio = make_caches(whisper.config, whisper.config.max_source_positions)
    methods = export_decoder(Decoder(whisper, audio, length), length)
    methods["encode"] = torch.export.export(Encoder(whisper, audio), (features,))
    wootz.compile(methods).save(path, target)


def transcribe(
    model: wootz.Model,
    features: Tensor,
    prompt: list[int],
    length: int,
    end: int | None,
    banned: Sequence[int] = (),
) -> list[int]:
    model.reset()
    model.methods["encode"](features.numpy())
    return greedy(with_cache(model), prompt, length, end, banned)


def transcribe_in_pytorch(
    whisper: Any,
    features: Tensor,
    prompt: list[int],
    length: int,
    end: int | None,
    banned: Sequence[int] = (),
) -> list[int]:
    """With the library's own forward pass, and no cache."""
    encoded = whisper.model.encoder(features)

    def next_logits(tokens: list[int]) -> Any:
        ids = torch.tensor([tokens])
        return whisper(encoder_outputs=encoded, decoder_input_ids=ids, use_cache=False)[0][0, -1]

    return greedy(next_logits, prompt, length, end, banned)


def read_speech(path: str) -> Any:
    try:
        with wave.open(path) as file:
            width, rate, channels = file.getsampwidth(), file.getframerate(), file.getnchannels()
            data = file.readframes(30 * rate)
    except (OSError, EOFError, wave.Error) as error:
        raise SystemExit(f"cannot read {path} as WAV: {str(error) or 'it ends early'}") from None
    count = len(data) // (width * channels)
    if width != 2 or count == 0:
        raise SystemExit(f"{path} has no 16-bit samples")
    frames = np.frombuffer(data, "<i2", count * channels).reshape(count, channels)
    times = np.arange(0, len(frames), rate / SAMPLE_RATE)
    return np.interp(times, np.arange(len(frames)), frames.mean(axis=1) / 32768)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", help="a 16-bit WAV file, of which the first 30 seconds count")
    samples = read_speech(parser.parse_args().speech)
    transformers.logging.disable_progress_bar()

    processor = transformers.AutoProcessor.from_pretrained(MODEL)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    whisper.eval().requires_grad_(False)
    features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    length = whisper.config.max_target_positions
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "whisper.wootz"
        save(whisper, features, length, path)
        print(f"Saved {path.stat().st_size / 1e6:.0f} MB.")
        model = wootz.load(path)

    prompt = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    end, banned = whisper.config.eos_token_id, whisper.generation_config.suppress_tokens
    tokens = transcribe(model, features, prompt, length, end, banned)
    expected = transcribe_in_pytorch(whisper, features, prompt, length, end, banned)
    print(f"\n{processor.decode(tokens, skip_special_tokens=True).strip()}\n")
    if tokens != expected:
        raise SystemExit(f"PyTorch heard something else: {processor.decode(expected)}")
    print(f"The same {len(tokens)} tokens as PyTorch.")


if __name__ == "__main__":
    main()
