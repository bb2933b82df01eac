"""Whole models whose sizes depend on data or that need rarer operators, run from a saved file."""

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim

import wootz
from tests.support import vision_operators
from tests.support.eager_oracle import assert_same_call, random

vision_operators.register()


@pytest.fixture
def saved(tmp_path):
    torch.manual_seed(0)

    def compile_and_load(module, example, shapes):
        path = tmp_path / "model.wootz"
        wootz.compile(module.eval(), example, dynamic_shapes=shapes).save(path, targets=["native"])
        return wootz.load(path)

    return compile_and_load


class Detector(nn.Module):
    """Proposes a box for each cell, and classifies those that stay."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1))
        self.proposals = nn.Conv2d(16, 5, 1)
        self.head = nn.Linear(16 * 3 * 3, 4)

    def forward(self, image, threshold):
        features = self.backbone(image)
        cells = self.proposals(features)[0].flatten(1).T
        centres = torch.cartesian_prod(*map(torch.arange, features.shape[2:])).flip(1) * 8 + 4
        boxes = torch.cat([centres - 9 * cells[:, :2].exp(), centres + 9 * cells[:, 2:4].exp()], 1)
        scores = cells[:, 4].sigmoid()
        boxes, scores = boxes[scores > threshold], scores[scores > threshold]
        kept = torch.ops.torchvision.nms(boxes, scores, 0.3)
        regions = nn.functional.pad(boxes[kept], (1, 0))
        pooled = torch.ops.torchvision.roi_align(features, regions, 1 / 8, 3, 3, 2, True)
        return boxes[kept], scores[kept], self.head(pooled.flatten(1)).softmax(1)


def test_a_detector(saved):
    module = Detector()
    shapes = [{2: Dim.DYNAMIC, 3: Dim.DYNAMIC}, None]
    model = saved(module, (random(1, 3, 64, 80), torch.tensor(0.5)), shapes)
    for height, threshold in [(64, 0.0), (120, 0.5), (40, 1.0)]:
        assert_same_call(model, module, random(1, 3, height, 96), torch.tensor(threshold))
    assert len(model(random(1, 3, 64, 96), torch.tensor(0.0))[0]) > 5


class Speech(nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.VitsConfig(
            hidden_size=16,
            num_hidden_layers=1,
            ffn_dim=32,
            flow_size=16,
            spectrogram_bins=8,
            upsample_initial_channel=16,
            upsample_rates=[4, 2],
            upsample_kernel_sizes=[8, 4],
            resblock_kernel_sizes=[3],
            resblock_dilation_sizes=[[1, 3]],
            duration_predictor_num_flows=2,
            prior_encoder_num_flows=1,
            prior_encoder_num_wavenet_layers=2,
            noise_scale=0.0,
            noise_scale_duration=0.0,
            speaking_rate=0.3,
        )
        self.vits = transformers.VitsModel(config)

    def forward(self, ids):
        return self.vits(ids).waveform


def test_vits(saved):
    module = Speech()
    model = saved(module, (torch.randint(30, (1, 12)),), None)
    for _ in range(2):
        assert_same_call(model, module, torch.randint(30, (1, 12)))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 12)
        self.lstm = nn.LSTM(12, 20, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(40, 7)

    def forward(self, ids):
        return self.tags(self.lstm(self.words(ids))[0]).log_softmax(-1)


def test_a_tagger_at_any_length(saved):
    module = Tagger()
    model = saved(module, (torch.randint(50, (2, 9)),), [{0: Dim("batch"), 1: Dim("length")}])
    for shape in [(1, 1), (3, 9), (2, 130)]:
        assert_same_call(model, module, torch.randint(50, shape))


class GaussianProcess(nn.Module):
    """The posterior's mean and variance at `queries`, and the evidence."""

    def forward(self, points, values, queries):
        def kernel(a, b):
            return (-0.5 * torch.cdist(a, b).square()).exp()

        noise = 0.1 * torch.eye(points.shape[0], dtype=points.dtype)
        factor = torch.linalg.cholesky(kernel(points, points) + noise)
        weights = torch.cholesky_solve(values[:, None], factor)[:, 0]
        across = kernel(points, queries)
        whitened = torch.linalg.solve_triangular(factor, across, upper=False)
        evidence = -0.5 * values @ weights - factor.diagonal().log().sum()
        return across.T @ weights, 1 - whitened.square().sum(0), evidence


def test_a_gaussian_process(saved):
    def observed(count, queries):
        return random(count, 3).double(), random(count).double(), random(queries, 3).double()

    count = Dim("count")
    shapes = [{0: count}, {0: count}, {0: Dim("queries")}]
    model = saved(GaussianProcess(), observed(30, 9), shapes)
    for sizes in [(1, 2), (30, 9), (300, 70)]:
        assert_same_call(model, GaussianProcess(), *observed(*sizes))
