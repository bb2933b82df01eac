"""Transforms of every kind of length. test_operators.py has each operator's own samples."""

import pytest
import torch
from torch.export import Dim

from tests.support.backend_oracle import assert_agrees
from tests.support.eager_oracle import archive_of, assert_same_call, check, load, random


def transforms(x):
    spectrum = torch.fft.rfft(x)
    return [spectrum, torch.fft.ifft(x + 1j * x.flip(-1)), torch.fft.irfft(spectrum, x.shape[-1])]


def assert_accurate(results, x):
    """Against float64, to a few roundings of the input's dtype."""
    for actual, exact in zip(results, transforms(x.double()), strict=True):
        assert actual.shape == exact.shape
        assert (actual - exact).norm() <= 8 * torch.finfo(x.dtype).eps * exact.norm()


@pytest.mark.parametrize(
    ("length", "dtype"),
    [(n, torch.float32) for n in (1, 2, 64, 251, 400, 2 * 3 * 5 * 7 * 11, 2**16, 1031)]
    + [(n, torch.float64) for n in (360, 2 * 257)],
    ids=str,
)
def test_accuracy(length, dtype):
    x = random(3, length).to(dtype)
    assert_accurate(load(archive_of(transforms, x))(x), x)


@pytest.mark.parametrize("shape", [(37, 2 * 11 * 13), (17, 2048), (2, 45, 21)], ids=str)
def test_lines_fill_the_lanes_and_stay_apart(shape):
    def along_both(x):
        return [*transforms(x), torch.fft.fft(x * 1j, dim=-2)]

    x = random(*shape)
    model = load(archive_of(along_both, x))
    *results, columns = model(x)
    assert_accurate(results, x)
    torch.testing.assert_close(columns, along_both(x)[-1])
    x[..., 0, :] = torch.nan
    assert_accurate([result[..., 1:, :] for result in model(x)[:3]], x[..., 1:, :])


@pytest.mark.parametrize("most", [100, None])
def test_a_length_that_varies(most):
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC(max=most) if most else Dim.DYNAMIC},)
    model = load(archive_of(transforms, random(2, 12), dynamic_shapes=shapes))
    for length in (4, 13, 14, 32, 100, *(() if most else (1000, 5001, 16000, 2 * 691 * 3))):
        assert_accurate(model(random(3, length)), random(3, length))


@pytest.mark.parametrize("length", [2**15, 32749])
def test_work_is_n_log_n(length):
    x = random(length).cfloat()
    profile = load(archive_of(lambda x: torch.fft.fft(x), x)).profile(x)
    assert (
        0
        < sum(x.gigaflops_per_second * 1e9 * x.seconds for x in profile.kernels)
        < 300 * length * 15
    )


def test_real_frequencies_have_exact_angles():
    check(lambda x: torch.fft.rfft(x).angle()[:, [0, -1]], random(9, 400))


class Vocoder(torch.nn.Module):
    def forward(self, samples):
        window = torch.hann_window(400)
        spectra = torch.stft(samples, 400, 160, window=window, return_complex=True, normalized=True)
        magnitudes = spectra.abs()
        softened = torch.polar(magnitudes.sqrt(), spectra.angle())
        return magnitudes, torch.istft(softened, 400, 160, window=window, normalized=True)


def test_short_time_transform_and_back():
    check(Vocoder(), random(2, 1600))


def test_short_time_transform_of_any_length():
    def function(samples):
        return torch.stft(samples, 96, window=torch.hann_window(96), return_complex=True)

    model = check(function, random(300), dynamic_shapes=({0: Dim.AUTO},))
    assert_same_call(model, function, random(1001))


def test_decomposed_and_through_the_backend():
    def function(x):
        spectra = torch.stft(x[0], 16, window=torch.hamming_window(16), return_complex=True)
        return spectra, torch.fft.irfft2(torch.fft.fftshift(torch.fft.rfft2(x, norm="ortho")))

    check(function, random(2, 3, 20), decompose=True)
    assert_agrees(function, random(2, 3, 20))


def test_windows_that_leave_gaps_raise():
    def function(spectra, window):
        return torch.istft(spectra, 8, 8, window=window)

    spectra = random(5, 4).cfloat()
    model = check(function, spectra, torch.ones(8))
    with pytest.raises(ValueError, match=r"istft.*uncovered"):
        model(spectra, torch.hann_window(8))
