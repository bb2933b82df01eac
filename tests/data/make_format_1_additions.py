"""How format_1_rules.wootz and format_1_text.wootz were made, with what format_1.wootz lacks.

They stand for the files that users have, so they stay as they are.
"""

import sys
from pathlib import Path

import torch

import wootz.text
from tests.support.decoders import chat_model, eager_tokens


class Totals(torch.nn.Module):
    """It needs its input's layout, and can fail after it has written its state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, column):
        self.total.add_(x.sum(0))
        return x.as_strided((2, 2), (1, 2)) + self.total[column]


folder, targets = Path(sys.argv[1]), ["x86-64", "aarch64"]
wootz.compile(
    Totals(),
    (torch.ones(3, 4), torch.tensor([0])),
    dynamic_shapes=({0: torch.export.Dim("rows")}, None),
).save(folder / "format_1_rules.wootz", targets)

model, tokenizer = chat_model(hidden_size=16, intermediate_size=16, num_hidden_layers=1)
model.generation_config.max_new_tokens = 9
wootz.text.load(model, tokenizer=tokenizer).save(folder / "format_1_text.wootz", targets)
chat = [{"role": "user", "content": "Hello"}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
print("Eager's answer:", ascii(tokenizer.decode(eager_tokens(model, prompt)).rstrip("\ufffd")))
print("Its likeliest tokens:", model(torch.arange(40)[None]).logits[0, -1].topk(5).indices)
