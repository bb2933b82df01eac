"""Answers a question with a pretrained chat model, word by word."""

import argparse
import time

import wootz.text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What made wootz steel famous?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments = parser.parse_args()

    # The first run compiles the model. Later ones find it in the cache, and never import PyTorch.
    lm = wootz.text.load(arguments.model, weight_dtype="int4")
    start = time.perf_counter()
    for piece in lm.stream([{"role": "user", "content": arguments.question}], max_new_tokens=200):
        print(piece, end="", flush=True)
    print(f"\n\nThat took {time.perf_counter() - start:.1f} s.")


if __name__ == "__main__":
    main()
