"""How format_1.wootz was made. That file stands for those that users have, so it stays as it is."""

import sys

import torch

import wootz


class Add(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.register_buffer("weight", torch.arange(9.0).reshape(3, 3))

    def forward(self, rows):
        self.total.add_((rows @ self.weight).sum(0))
        return rows.shape[0] // 2


class Read(Add):
    def forward(self, ids, *, mode):
        x = self.total[ids]
        x = torch.cond(x.sum() > 0, torch.clone, torch.neg, (x,))
        _, x = torch.while_loop(
            lambda i, x: i < 3, lambda i, x: (i + 1, x + x), (torch.tensor(0), x)
        )
        rest = [self.total.atan(), None, 0.5, True]
        return {"picked": x, "large": self.total[self.total > 250], "rest": rest}


wootz.compile(
    {"add": Add(), "read": Read()},
    args={"add": (torch.ones(5, 3),), "read": (torch.tensor([0, 1]),)},
    kwargs={"read": {"mode": "eightfold"}},
    dynamic_shapes={"add": ({0: torch.export.Dim("rows")},)},
).save(sys.argv[1], targets=["x86-64", "aarch64"])
