"""Whole jobs in the libraries that people call, each in several engines. It runs as a worker."""

import io
import os
import random
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import wootz
from bench.engines import Call
from bench.worker import Timer, serve

Job = Callable[[int], Any]
"""Takes the number of a request, each of which has other sizes. Gives its answer as plain data."""

REQUESTS = 3
_LICENCE = Path("/usr/share/common-licenses/GPL-3")
_SENTENCES = [
    "Henry Bessemer opened his steel works in Sheffield, and sold rails to the Midland Railway.",
    "The ore came down the river in barges, and the furnaces burned through the whole winter.",
    "Michael Faraday studied Indian steel at the Royal Institution in London, with James Stodart.",
    "Nobody could say why one blade kept its edge for years while the next one broke at once.",
    "Andrew Carnegie built a mill near Pittsburgh, and named it after his best customer.",
]


def _paragraph(first: int, count: int) -> str:
    return " ".join(_SENTENCES[(first + i) % len(_SENTENCES)] for i in range(count))


def _texts(count: int, seed: int) -> list[str]:
    """Of up to 200 words, and 30 at the median."""
    words, draw = _LICENCE.read_text().split(), random.Random(seed)
    lengths = [min(200, 1 + int(draw.lognormvariate(3.4, 0.8))) for _ in range(count)]
    starts = [draw.randrange(len(words) - 200) for _ in range(count)]
    return [" ".join(words[x : x + n]) for x, n in zip(starts, lengths, strict=True)]


def speech(text: str) -> Any:
    """As eSpeak NG says it, at 16 kHz."""
    said = subprocess.run(
        ["espeak-ng", "-s", "150", "--stdout", text], capture_output=True, check=True
    )
    with wave.open(io.BytesIO(said.stdout)) as file:
        rate, samples = file.getframerate(), np.frombuffer(file.readframes(-1), np.int16)
    count = len(samples) * 16_000 // rate
    return np.fft.irfft(np.fft.rfft(samples / 32768), count).astype(np.float32)


def _prepared(model: Any, engine: str) -> Any:
    if engine == "eager":
        return model
    return wootz.optimize(model, **({"precision": "int8"} if engine.endswith("int8") else {}))


def _encode(engine: str, threads: int) -> Job:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    if engine == "onnxruntime":
        model[0].model.forward = _in_onnx_runtime(threads)
    else:
        _prepared(model, engine)
    requests = [_texts(count, seed=count) for count in (1000, 1, 45)]
    return lambda number: model.encode(requests[number])


def _in_onnx_runtime(threads: int) -> Callable[..., Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # So that the two libraries' idle threads do not spin on each other's cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    torch.set_num_threads(1)
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options)

    def forward(**given: Any) -> dict[str, torch.Tensor]:
        (states,) = session.run(None, {x.name: given[x.name].numpy() for x in session.get_inputs()})
        return {"last_hidden_state": torch.from_numpy(states)}

    return forward


def _entities(engine: str, _: int) -> Job:
    find = _prepared(transformers.pipeline("token-classification", "dslim/bert-base-NER"), engine)
    requests = [[_paragraph(i, 1 + i * i % 5) for i in range(count)] for count in (24, 1, 5)]
    return lambda number: [
        x["score"] + x["index"] for text in find(requests[number], batch_size=8) for x in text
    ]


def _zero_shot(engine: str, _: int) -> Job:
    classify = transformers.pipeline("zero-shot-classification", "facebook/bart-large-mnli")
    _prepared(classify, engine)
    labels = ["industry", "science", "cooking", "sport"]
    requests = [[_paragraph(i, 1 + i % 2) for i in range(count)] for count in (2, 1, 3)]
    return lambda number: [x["scores"] for x in classify(requests[number], labels)]


def _converted(name: str, engine: str, threads: int, kind: Callable[..., Any]) -> Any:
    from ctranslate2.converters import TransformersConverter

    dtype = "int8" if engine.endswith("int8") else "float32"
    with tempfile.TemporaryDirectory() as folder:
        TransformersConverter(name).convert(folder, quantization=dtype, force=True)
        return kind(folder, compute_type=dtype, intra_threads=threads)


def _beams(engine: str, threads: int) -> Job:
    name, most = "google/flan-t5-small", 48
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompts = [f"Translate to German: {_paragraph(i, count)}" for i, count in enumerate((4, 1, 2))]
    if engine.startswith("ctranslate2"):
        import ctranslate2

        translator = _converted(name, engine, threads, ctranslate2.Translator)

        def translate(number: int) -> Any:
            tokens = tokenizer.convert_ids_to_tokens(tokenizer.encode(prompts[number]))
            (result,) = translator.translate_batch([tokens], beam_size=4, max_decoding_length=most)
            return tokenizer.convert_tokens_to_ids(result.hypotheses[0])

        return translate
    model = _prepared(transformers.AutoModelForSeq2SeqLM.from_pretrained(name), engine)
    return lambda number: model.generate(
        **tokenizer(prompts[number], return_tensors="pt"), num_beams=4, max_new_tokens=most
    )[0, 1:].tolist()


def _timestamps(engine: str, threads: int) -> Job:
    name = "openai/whisper-base"
    processor = transformers.AutoProcessor.from_pretrained(name)
    clips = [speech(_paragraph(i, count)) for i, count in enumerate((4, 1, 2))]
    features = [
        processor(x, sampling_rate=16_000, return_tensors="pt").input_features for x in clips
    ]
    if engine.startswith("ctranslate2"):
        import ctranslate2

        whisper = _converted(name, engine, threads, ctranslate2.models.Whisper)
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>"]

        def transcribe(number: int) -> Any:
            audio = ctranslate2.StorageView.from_array(features[number].numpy())
            return whisper.generate(audio, [prompt], beam_size=1)[0].sequences_ids[0]

        return transcribe
    model = _prepared(transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name), engine)
    return lambda number: model.generate(features[number], language="en", return_timestamps=True)[
        0
    ].tolist()


JOBS = {
    "encode": _encode,
    "entities": _entities,
    "zero_shot": _zero_shot,
    "beams": _beams,
    "timestamps": _timestamps,
}


class Session(Timer):
    def __init__(self, engine: str, job: str, threads: int) -> None:
        super().__init__(self._load)
        torch.set_num_threads(threads)
        transformers.utils.logging.set_verbosity_error()
        transformers.utils.logging.disable_progress_bar()
        self._job = JOBS[job](engine, threads)

    def _load(self) -> Call:
        return lambda: self._job(0)

    def time_calls(self, seconds: float) -> list[float]:
        """A job takes long enough to be timed by itself."""
        return [self.first_call()]

    def answers(self) -> tuple[list[list[float]], int]:
        """To each request; and how many kernels those added to Wootz's cache."""
        cache = Path(os.environ["WOOTZ_CACHE_DIR"])
        before = len(list(cache.rglob("*")))
        answers = [np.ravel(self._job(number)).tolist() for number in range(REQUESTS)]
        return answers, len(list(cache.rglob("*"))) - before


if __name__ == "__main__":
    engine, job, threads = sys.argv[1:]
    serve(lambda: Session(engine, job, int(threads)))
