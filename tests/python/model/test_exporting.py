"""What `wootz.compile` makes of modules that a plain export would fix in size, or refuse."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import wootz
from tests.support.eager_oracle import assert_same_call, random
from tests.support.harness import Function


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True, proj_size=3),
        nn.GRU(4, 6, bidirectional=True),
        nn.RNN(4, 6, nonlinearity="relu", batch_first=True),
    ],
    ids=lambda layer: type(layer).__name__,
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_recurrent_layer_takes_any_length(layer):
    shapes = [{0: Dim("first"), 1: Dim("second")}]
    model = wootz.compile(layer.eval(), (random(3, 5, 4),), dynamic_shapes=shapes)
    for shape in [(1, 1, 4), (2, 40, 4), (33, 2, 4)]:
        assert_same_call(model, layer, random(*shape))


def test_a_size_that_comes_out_fixed_is_named():
    def function(x, batch):
        return x.reshape(2, 6), batch["ids"] + 1

    example = random(4, 3), {"ids": random(1, 5)}
    shapes = {"x": {0: Dim.AUTO}, "batch": {"ids": [Dim.AUTO, Dim.AUTO]}}
    expected = r"dynamic: axis 0 of 'x' at 4, axis 0 of \"batch\['ids'\]\" at 1\. The"
    with pytest.warns(UserWarning, match=expected) as caught:
        wootz.compile(Function(function), example, dynamic_shapes=shapes)
    assert caught[-1].filename == __file__


def test_sizes_keep_the_names_of_their_dims(tmp_path):
    batch = Dim("batch", max=8)
    shapes = [{0: batch, 1: Dim.DYNAMIC}, {0: 2 * batch}, {0: Dim("s1")}]
    module = Function(lambda x, y, z: (x.sum(1) + y[::2], z + 1))
    program = torch.export.export(
        module, (random(3, 5), random(6), random(7)), None, dynamic_shapes=shapes
    )
    wootz.compile(program).save(tmp_path / "model.wootz", targets=["native"])
    model = wootz.load(tmp_path / "model.wootz")
    assert [x.shape for x in model.inputs] == [("batch", "s1"), ("2*batch",), ("s2",)]
    assert "0 <= batch <= 8" in model.explain()
    with pytest.raises(ValueError, match="batch = 2 from axis 0 of input 'x'"):
        model(random(2, 5), random(6), random(7))
    assert "custom" not in program.graph_module.meta


class Graph(nn.Module):
    def __init__(self, layout):
        super().__init__()
        matrix = random(7, 5) * (random(7, 5) > 0.3)
        self.register_buffer("edges", matrix.to_sparse(layout=layout))
        self.back = matrix.T.to_sparse(layout=layout)

    def forward(self, x):
        y = torch.sparse.mm(self.edges, x).relu()
        return torch.sparse.addmm(x, self.back, y, alpha=2) + self.back @ torch.mm(self.edges, x)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_products_with_a_sparse_constant(layout):
    module = Graph(layout)
    model = wootz.compile(module, (random(5, 3),), dynamic_shapes=[{1: Dim("width")}])
    assert_same_call(model, module, random(5, 70))
    assert module.edges.layout == module.back.layout == layout
    assert list(module.state_dict()) == ["edges"]

    module.forward = lambda x: torch.sin(module.edges) @ x
    with pytest.raises(NotImplementedError, match="'edges' can only be the left side"):
        wootz.compile(module, (random(5, 3),))


def test_ctc_loss_at_any_length():
    def batch(frames, longest):
        torch.manual_seed(frames)
        lengths = torch.tensor([longest, 0, longest // 2])
        scores = torch.randn(frames, 3, 6).log_softmax(2)
        return scores, torch.randint(1, 6, (3, longest)), frames - torch.arange(3), lengths

    loss = nn.CTCLoss(reduction="none")
    shapes = [{0: Dim("frames")}, {1: Dim("longest")}, None, None]
    model = wootz.compile(loss, batch(12, 4), dynamic_shapes=shapes)
    for sizes in [(12, 4), (150, 31), (5, 9)]:
        assert_same_call(model, loss, *batch(*sizes))
    scores, targets, frames, lengths = batch(12, 4)
    with pytest.raises(ValueError, match="length is out of range"):
        model(scores, targets, frames + 1, lengths)
