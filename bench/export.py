"""Writes the files that the engines load: `python -m bench.export FOLDER MODEL... [--onnx]`."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench import models
from bench.files import ModelFiles


def count_flops(workload: models.Workload) -> int:
    # The counter does not know the CPU's fused attention, so have it run as two matmuls.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        workload.module(*workload.arguments)
    return int(counter.get_total_flops())


def export_pt2(workload: models.Workload, files: ModelFiles) -> None:
    example = workload.arguments
    if workload.dynamic_shapes:  # an example with a batch of 1 would fix the batch at 1
        example = tuple(torch.cat([tensor, tensor]) for tensor in example)
    program = torch.export.export(workload.module, example, dynamic_shapes=workload.dynamic_shapes)
    torch.export.save(program, files.pt2)

    inputs = {name: tensor.numpy() for name, tensor in workload.inputs.items()}
    np.savez(files.inputs, allow_pickle=False, **inputs)
    np.save(files.expected, workload.module(*workload.arguments).numpy())
    weight_bytes = sum(tensor.nbytes for tensor in workload.module.state_dict().values())
    facts = {"flops": count_flops(workload), "weight_bytes": weight_bytes}
    files.facts.write_text(json.dumps(facts))


def export_onnx(workload: models.Workload, path: Path, *, dynamo: bool) -> None:
    unfinished = path.with_suffix(".partial.onnx")
    torch.onnx.export(
        workload.module,
        workload.arguments,
        unfinished,
        input_names=list(workload.inputs),
        external_data=False,
        verbose=False,
        dynamo=dynamo,
    )
    unfinished.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--onnx", action="store_true", help="write ONNX files too")
    parser.add_argument("--traced", action="store_true", help="and those of the older exporter")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        print(f"exporting {name}", file=sys.stderr, flush=True)
        files = ModelFiles(arguments.folder, name)
        workload = models.build(name)
        if not files.facts.exists():
            export_pt2(workload, files)
        if arguments.onnx and not files.onnx.exists():
            export_onnx(workload, files.onnx, dynamo=True)
        if arguments.traced and not files.traced_onnx.exists():
            export_onnx(workload, files.traced_onnx, dynamo=False)


if __name__ == "__main__":
    main()
