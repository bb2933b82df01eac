"""Runs the example with a fault, which the first argument names."""

import os
import signal
import sys
from pathlib import Path

from torch.distributed.checkpoint import FileSystemWriter

from examples import train_distributed as example


def killed_while_saving_step_10():
    write_data = FileSystemWriter.write_data

    def write_half_and_die(self, *arguments):
        written = write_data(self, *arguments)
        if Path(self.path).name == "10":
            for file in Path(self.path).glob("__1_*"):
                os.truncate(file, file.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return written

    FileSystemWriter.write_data = write_half_and_die


def unknown_token_in_step_13():
    batch_of = example.batch_of
    example.batch_of = lambda step: batch_of(step).fill_(777) if step == 13 else batch_of(step)


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    example.main()
