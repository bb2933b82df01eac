"""Factorisations past the size of one panel, of hard matrices, and their errors and gradients."""

import pickle

import pytest
import torch
from torch import linalg
from torch.export import Dim

import wootz
from tests.support.backend_oracle import compiled
from tests.support.eager_oracle import device_under_test
from tests.support.harness import Function
from tests.support.reconstruction import determined_by


def for_any_size(function, *examples, **options):
    shapes = [dict.fromkeys(range(x.ndim), Dim.AUTO) for x in examples]
    module = Function(lambda tensors: function(*tensors))
    model = wootz.compile(
        module, (list(examples),), dynamic_shapes=(shapes,), device=device_under_test(), **options
    )
    return lambda *tensors: model(list(tensors))


def assert_as_exact_as_eager(name, ours, function, *tensors):
    """Against float64, with room for a few roundings where eager has none."""
    forms = [ours, function(*tensors), function(*(x.double() for x in tensors))]
    forms = [determined_by(name, x if isinstance(x, tuple | list) else [x]) for x in forms]
    for actual, eagers, exact in zip(*forms, strict=True):
        assert (actual.dtype, actual.shape) == (eagers.dtype, eagers.shape)
        if not actual.is_floating_point():
            assert torch.equal(actual, eagers)
        elif actual.numel():
            unit = exact.abs().max().clamp(min=1e-300)
            error, eagers_error = (((x - exact) / unit).norm() for x in (actual, eagers))
            roundings = 100 * torch.finfo(actual.dtype).eps * (exact / unit).norm()
            assert error <= 4 * eagers_error + roundings


def regular(batch, m, n, dtype):
    torch.manual_seed(m + n)
    noise = torch.randn(batch, m, n, dtype=dtype) / max(m, n, 1) ** 0.5
    return noise / 2 + torch.eye(m, n, dtype=dtype)[torch.randperm(m)] * 2


def definite(a):
    return a @ a.mT


SQUARE = {
    "solve": lambda a: linalg.solve(a, a.mT * 3 + 1),
    "solve on the right": lambda a: linalg.solve(a, a.flip(1)[:, ::2], left=False),
    "slogdet": linalg.slogdet,
    "cholesky": lambda a: torch.cholesky_solve(a, linalg.cholesky(definite(a))),
    "ldl": lambda a: linalg.ldl_solve(*linalg.ldl_factor(a @ (a * a[..., :1, :].sign()).mT), a),
    "linalg_eigh": lambda a: linalg.eigh(a + a.mT),
    "linalg_eig": linalg.eig,
}
ANY_SHAPE = {"lu": linalg.lu, "qr": linalg.qr, "linalg_svd": linalg.svd, "pinv": linalg.pinv}
TARGETS = [
    (torch.float32, None),
    pytest.param(torch.float64, None, marks=pytest.mark.slow),
    pytest.param(torch.float32, "x86-64", marks=pytest.mark.slow),
    pytest.param(torch.float32, "native:emulate=x86-64-v3", marks=pytest.mark.slow),
    pytest.param(torch.float32, "native:emulate=x86-64-v4", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("dtype", "target"), TARGETS)
@pytest.mark.parametrize("name", SQUARE)
def test_square_matrices_of_any_size(name, dtype, target):
    model = for_any_size(SQUARE[name], regular(2, 20, 20, dtype), target=target)
    for batch, n in [(3, 1), (2, 2), (0, 5), (2, 0), (2, 17), (1, 64), (2, 65), (1, 270)]:
        if name != "solve on the right" or n > 2:
            a = regular(batch, n, n, dtype)
            assert_as_exact_as_eager(name, model(a), SQUARE[name], a)


@pytest.mark.parametrize(("dtype", "target"), TARGETS)
@pytest.mark.parametrize("name", ANY_SHAPE)
def test_tall_and_wide_matrices(name, dtype, target):
    function = ANY_SHAPE[name]
    for example, shapes in [((50, 20), [(5, 2), (200, 70)]), ((20, 30), [(2, 3), (70, 130)])]:
        model = for_any_size(function, regular(2, *example, dtype), target=target)
        for shape in shapes:
            a = regular(2, *shape, dtype)
            assert_as_exact_as_eager(name, model(a), function, a)


def hard_matrices(n):
    torch.manual_seed(0)
    ones, random = torch.ones(n, n), torch.randn(n, n)
    graded = torch.logspace(0, -12, n)
    return torch.stack([
        ones * 0,
        ones,
        torch.eye(n),
        torch.eye(n).roll(1, 0),
        linalg.qr(random).Q,
        random[:, :2] @ random[:2],
        random - random.mT,
        random * graded * graded[:, None],
        random * 1e30,
        random * 1e-30,
        torch.diag(torch.ones(n - 1), 1),
        ones.tril(),
        torch.diag(torch.arange(n) % 3.0) + torch.diag(ones[0, 1:], 1),
    ])  # fmt: skip


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [3, 40])
def test_hard_matrices_are_decomposed(n, dtype):
    def decompose(a):
        return linalg.svd(a), linalg.eigh(a), linalg.qr(a), linalg.eig(a)

    matrices = hard_matrices(n).to(dtype)
    results = wootz.compile(Function(decompose), (matrices,), device=device_under_test())(matrices)
    for i, a in enumerate(matrices):
        svd, eigh, qr, (values, vectors) = ([x[i] for x in parts] for parts in results)
        assert_as_exact_as_eager("linalg_svd", svd, linalg.svd, a)
        assert_as_exact_as_eager("linalg_eigh", eigh, linalg.eigh, a)
        limit = 20 * n * torch.finfo(dtype).eps
        assert (qr[0] @ qr[1] - a).abs().max() <= limit * a.abs().max()
        assert (qr[0].mT @ qr[0] - torch.eye(n)).abs().max() <= limit
        assert (
            a.to(values.dtype) @ vectors - vectors * values
        ).abs().max() <= limit * a.abs().max()
        assert (vectors.norm(dim=0) - 1).abs().max() <= limit
    triangular = results[3][0][-2]
    assert torch.equal(triangular, torch.ones_like(triangular))


def test_the_roots_of_a_badly_scaled_polynomial():
    roots = torch.logspace(-4, 4, 9, dtype=torch.float64)
    coefficients = torch.ones(1, dtype=torch.float64)
    for root in roots:
        coefficients = torch.nn.functional.pad(coefficients, (0, 1))
        coefficients = coefficients - root * coefficients.roll(1)
    companion = torch.cat([-coefficients[None, 1:], torch.eye(9, dtype=torch.float64)[:-1]])
    found = wootz.compile(Function(lambda a: linalg.eigvals(a)), (companion,))(companion)
    assert not found.imag.any()
    torch.testing.assert_close(found.real.sort().values, roots, rtol=1e-9, atol=0)


@pytest.mark.parametrize("driver", [None, "gelsd"])
def test_least_squares_of_deficient_rank_are_the_shortest(driver):
    def fit(a, b):
        found = linalg.lstsq(a, b, driver=driver)
        return found.solution, found.rank

    torch.manual_seed(0)
    full, b = torch.randn(2, 90, 70, dtype=torch.float64), torch.randn(2, 90, 3).double()
    model = wootz.compile(Function(fit), (full, b))
    for a in (full, torch.cat([full[..., :60], full[..., :10]], 2)):
        expected = linalg.lstsq(a, b, driver="gelsd")
        torch.testing.assert_close(model(a, b), (expected.solution, expected.rank))


SINGULAR = torch.tensor([[1.0, 2], [2, 4]])


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda a: linalg.inv(a), SINGULAR, "singular"),
        (lambda a: linalg.solve(a, a), SINGULAR, "singular"),
        (lambda a: linalg.cholesky(a), -SINGULAR, "not positive definite"),
        (lambda a: linalg.svdvals(a), SINGULAR * torch.nan, "NaN"),
    ],
)
def test_a_bad_matrix_raises_eagers_error(function, bad, message, tmp_path):
    good = torch.eye(2) * 2
    wootz.compile(Function(function), (good,)).save(tmp_path / "model.wootz", targets=["native"])
    for run in (wootz.load(tmp_path / "model.wootz"), compiled(function)):
        with pytest.raises(linalg.LinAlgError, match=message) as caught:
            run(bad)
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), wootz.Error)
        torch.testing.assert_close(run(good), function(good))


def test_info_names_the_first_bad_place():
    def infos(a):
        return linalg.cholesky_ex(a).info, linalg.lu_factor_ex(a).info, linalg.inv_ex(a).info

    a = definite(regular(3, 100, 100, torch.float32))
    a[1, 70], a[1, :, 70], a[2, 3, 3] = 0, 0, -1
    torch.testing.assert_close(wootz.compile(Function(infos), (a,))(a), infos(a))


LOSSES = {
    "solve": lambda a: linalg.solve(a, a.mT + 1),
    "inv": lambda a: linalg.inv(a) * linalg.det(a)[:, None, None] + linalg.slogdet(a)[1].sum(),
    "cholesky": lambda a: torch.cholesky_solve(a, linalg.cholesky(definite(a))),
    "triangular": lambda a: linalg.solve_triangular(definite(a), a, upper=True),
    "lu": lambda a: linalg.lu(a).U + linalg.lu_solve(*linalg.lu_factor(a), a * a),
    "qr": lambda a: sum(linalg.qr(a)),
    "eigh": lambda a: (lambda w, v: v * w[:, None].exp() @ v.mT)(*linalg.eigh(a + a.mT)),
    "svd": lambda a: (lambda u, s, vh: u * s[:, None].sqrt() @ vh)(*linalg.svd(a)),
    "pinv": lambda a: linalg.pinv(a[..., :3]) * linalg.matrix_norm(a, "nuc")[:, None, None],
    "eig": lambda a: (lambda w, v: (w.abs()[:, None] * v.abs()).sum(-1))(*linalg.eig(a)),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradients(name):
    def gradient(function):
        a = regular(2, 5, 5, torch.float64).requires_grad_()
        result = function(a)
        return result, torch.autograd.grad(result, a, result.detach().cos())

    torch.compiler.reset()
    torch.testing.assert_close(gradient(compiled(LOSSES[name])), gradient(LOSSES[name]))
