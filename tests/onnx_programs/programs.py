"""Runs one program as its own manual shows: `programs.py ENGINE PROGRAM` prints its result."""

import json
import os
import sys

import numpy as np


def embed():
    from fastembed import TextEmbedding
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        "Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"]
    )
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf="Xenova/all-MiniLM-L6-v2")
    TextEmbedding.add_custom_model("minilm", PoolingType.MEAN, True, source, 384, "onnx/model.onnx")
    model = TextEmbedding("minilm", specific_model_path=folder)
    texts = ["Steel", "Wootz was made in crucibles in southern India.", "A blade " * 40]
    return [x.tolist() for size in (1, 3) for x in model.embed(texts, batch_size=size)]


def speak():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", name + x) for x in ("", ".json")]
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(*files).synthesize("Hello. The finest steel rings.", without_noise)
    return np.concatenate([x.audio_float_array for x in chunks]).tolist()


def read():
    import cv2
    from rapidocr import RapidOCR

    image = np.full((200, 640, 3), 255, np.uint8)
    for row, text in enumerate(["The finest steel", "was made in 1795"]):
        cv2.putText(image, text, (20, 70 + 80 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3)
    return RapidOCR()(image).txts


if __name__ == "__main__":
    engine, program = sys.argv[1:]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if engine == "wootz":
        import wootz.onnx

        wootz.onnx.replace_onnxruntime()
    result = globals()[program]()
    assert (sys.modules["onnxruntime"].__spec__.origin == "wootz") == (engine == "wootz")
    print(json.dumps(result))
