"""Tiny `transformers` models with random weights, against eager PyTorch."""

# ruff: noqa: C408  (the dicts here hold keyword arguments)

from collections.abc import Mapping
from contextlib import nullcontext

import pytest
import torch
import transformers
from torch.export import Dim
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

import wootz
from tests.support.eager_oracle import device_under_test

ENCODER = dict(
    hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4, vocab_size=99
)
DECODER = ENCODER | dict(num_key_value_heads=2, use_cache=False, pad_token_id=0)
EXPERTS = DECODER | dict(num_experts_per_tok=2)
IMAGE = ENCODER | dict(image_size=32, patch_size=8)
T5 = dict(d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, vocab_size=99, use_cache=False)
SEQ2SEQ = dict(d_model=32, vocab_size=99, use_cache=False, pad_token_id=0) | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in dict(layers=1, attention_heads=4, ffn_dim=48).items()
}
WAVE = ENCODER | dict(
    conv_dim=(16, 16),
    conv_stride=(4, 2),
    conv_kernel=(8, 3),
    num_conv_pos_embeddings=8,
    num_conv_pos_embedding_groups=2,
)
STAGES = dict(hidden_sizes=[8, 16], depths=[1, 1])


def text(batch=2, length=9):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 3 :] = 0
    return dict(input_ids=torch.randint(3, 99, (batch, length)), attention_mask=mask)


def translation():
    return text() | dict(decoder_input_ids=torch.randint(3, 99, (2, 5)))


def image():
    return dict(pixel_values=torch.randn(2, 3, 32, 32))


def wave():
    return dict(input_values=torch.randn(2, 200))


def speech(*shape):
    return lambda: dict(
        input_features=torch.randn(2, *shape), decoder_input_ids=torch.randint(3, 99, (2, 5))
    )


# The model's class, its configuration and its inputs.
ARCHITECTURES = {
    "bert": ("BertForMaskedLM", ENCODER, lambda: text() | dict(labels=text()["input_ids"])),
    "roberta": ("RobertaModel", ENCODER, text),
    "albert": ("AlbertModel", ENCODER, text),
    "distilbert": ("DistilBertModel", ENCODER | dict(hidden_dim=48), text),
    "deberta": (
        "DebertaV2Model",
        ENCODER | dict(relative_attention=True, position_buckets=8),
        text,
    ),
    "mpnet": ("MPNetModel", ENCODER, text),
    "modernbert": ("ModernBertModel", ENCODER | dict(pad_token_id=0, local_attention=4), text),
    "gpt2": ("GPT2LMHeadModel", ENCODER | dict(use_cache=False), text),
    "llama": ("LlamaForCausalLM", DECODER, text),
    "mistral": ("MistralForCausalLM", DECODER | dict(sliding_window=4), text),
    "qwen3": ("Qwen3ForCausalLM", DECODER | dict(head_dim=8), text),
    "gemma2": ("Gemma2ForCausalLM", DECODER | dict(head_dim=8, sliding_window=4), text),
    "phi3": ("Phi3ForCausalLM", DECODER, text),
    "gpt_neox": ("GPTNeoXForCausalLM", DECODER, text),
    "gptj": ("GPTJForCausalLM", DECODER | dict(rotary_dim=4), text),
    "opt": ("OPTForCausalLM", DECODER | dict(ffn_dim=48, word_embed_proj_dim=32), text),
    "bloom": ("BloomForCausalLM", DECODER, text),
    "falcon": ("FalconForCausalLM", DECODER, text),
    "mamba": ("MambaForCausalLM", DECODER | dict(state_size=4), text),
    "mixtral": ("MixtralForCausalLM", EXPERTS | dict(num_local_experts=4), text),
    "qwen3_moe": (
        "Qwen3MoeForCausalLM",
        EXPERTS | dict(num_experts=4, moe_intermediate_size=16),
        text,
    ),
    "t5": ("T5ForConditionalGeneration", T5, translation),
    "bart": ("BartForConditionalGeneration", SEQ2SEQ, translation),
    "marian": ("MarianMTModel", SEQ2SEQ | dict(decoder_start_token_id=0), translation),
    "m2m100": ("M2M100Model", SEQ2SEQ, translation),
    "vit": ("ViTForImageClassification", IMAGE, image),
    "dinov2": ("Dinov2Model", IMAGE | dict(image_size=48), image),
    "beit": ("BeitModel", IMAGE | dict(use_relative_position_bias=True), image),
    "swin": (
        "SwinModel",
        dict(
            image_size=32, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=3
        ),
        image,
    ),
    "resnet": ("ResNetForImageClassification", STAGES | dict(embedding_size=8), image),
    "convnext": ("ConvNextV2Model", STAGES | dict(num_stages=2), image),
    "regnet": ("RegNetModel", STAGES | dict(embedding_size=8, groups_width=4), image),
    "mobilenet": ("MobileNetV1Model", dict(depth_multiplier=0.125, initializer_range=0.3), image),
    "segformer": (
        "SegformerForSemanticSegmentation",
        STAGES | dict(num_encoder_blocks=2, num_attention_heads=[1, 2], sr_ratios=[2, 1]),
        image,
    ),
    "clip": (
        "CLIPModel",
        dict(text_config=ENCODER | dict(eos_token_id=2), vision_config=IMAGE, projection_dim=16),
        lambda: text() | image(),
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        SEQ2SEQ | dict(num_mel_bins=8, max_source_positions=15),
        speech(8, 30),
    ),
    "speech2text": (
        "Speech2TextModel",
        SEQ2SEQ | dict(input_feat_per_channel=8, conv_channels=16),
        speech(30, 8),
    ),
    "wav2vec2": ("Wav2Vec2ForCTC", WAVE, wave),
    "wavlm": ("WavLMModel", WAVE, wave),
    "conformer": ("Wav2Vec2ConformerModel", WAVE | dict(conv_depthwise_kernel_size=5), wave),
    "hifigan": (
        "SpeechT5HifiGan",
        dict(
            model_in_dim=8,
            upsample_initial_channel=16,
            upsample_rates=[4, 2],
            upsample_kernel_sizes=[8, 4],
            resblock_kernel_sizes=[3],
            resblock_dilation_sizes=[[1, 3]],
            initializer_range=0.2,
        ),
        lambda: dict(spectrogram=torch.randn(2, 7, 8)),
    ),
}


def build(name):
    class_name, options, make_inputs = ARCHITECTURES[name]
    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    return model_class(model_class.config_class(**options)).eval(), make_inputs()


def tensors_of(result):
    if isinstance(result, Mapping):
        return [x for value in result.values() for x in tensors_of(value)]
    return [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]


def assert_agrees(compiled, model, inputs):
    with torch.no_grad():
        expected = tensors_of(model(**inputs))
    assert expected
    for ours, eagers in zip(tensors_of(compiled(**inputs)), expected, strict=True):
        # Rounding errors grow with the largest value, which random weights may make tiny.
        torch.testing.assert_close(ours, eagers, rtol=0, atol=1e-5 * eagers.abs().max().item())


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_agrees_with_eager(name):
    model, inputs = build(name)
    assert_agrees(wootz.compile(model, (), inputs, device=device_under_test()), model, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_agrees_after_decomposition(name):
    model, inputs = build(name)
    # PyTorch's decomposition of flash attention has other strides, and fails at GPT-2's next view.
    with sdpa_kernel(SDPBackend.MATH) if name == "gpt2" else nullcontext():
        program = torch.export.export(model, (), inputs).run_decompositions()
    assert_agrees(wootz.compile(program, device=device_under_test()), model, inputs)


@pytest.mark.parametrize(
    "name",
    ["llama", "roberta"]
    + [
        pytest.param(name, marks=pytest.mark.slow)
        for name in ("gpt2", "mistral", "deberta", "modernbert", "bloom", "opt", "mixtral")
    ],
)
def test_dynamic_batch_and_length(name):
    model, inputs = build(name)
    shapes = {key: {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} for key in inputs}
    compiled = wootz.compile(model, (), inputs, dynamic_shapes=shapes, device=device_under_test())
    for batch, length in [(1, 21), (3, 6), (2, 1)]:
        assert_agrees(compiled, model, text(batch, length))
