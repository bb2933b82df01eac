"""The oracle of every job: the example's model, trained by eager PyTorch on whole batches."""

from functools import cache

import torch

from examples import train_distributed as example

STEPS = range(1, 21)


@cache
def eager_losses(blocks=2):
    model = example.build_model(blocks)
    optimizer = example.build_optimizer(model)
    losses = {}
    for step in STEPS:
        batch = example.batch_of(step)
        loss = example.cross_entropy(model(batch[:, :-1]), batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses[step] = loss.item()
    assert losses[STEPS[-1]] < 0.7 * losses[STEPS[0]], "a model that learns nothing proves nothing"
    return losses


def assert_follows_eager(losses, steps=STEPS, blocks=2):
    """`losses` are those of `steps`."""
    expected = [eager_losses(blocks)[step] for step in steps]
    torch.testing.assert_close(torch.tensor(losses), torch.tensor(expected))
