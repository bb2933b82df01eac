#include "tensor/spectra.h"

#include "tensor/addressing.h"
#include "tensor/complex.h"
#include "tensor/contraction.h"
#include "tensor/elementwise.h"
#include "tensor/factorizations.h"
#include "tensor/matrices.h"

namespace wootz::ops {
namespace {

using enum prim::RoutineKind;

/// A power of two near each matrix's largest magnitude, by which it is divided so that no square
/// overflows. It has the shape of a matrix of one element.
Tensor unit_of(Tensor a) {
  const Tensor largest = abs(a).reduce(ReduceOp::Max, {a.rank() - 2, a.rank() - 1});
  const Tensor power = apply(ScalarOp::Exp2, floor(apply(ScalarOp::Log2, largest * 0.5)));
  return where((largest <= 0) | (power == 0), 1, power);
}

/// The values at the matrix's own scale. An infinity gives NaN, and NaN an error.
Tensor rescaled(Tensor values, Tensor unit, std::string_view what) {
  const Tensor is_infinite = unit.select(-1, 0) == kInfinity;
  values = values * unit.select(-1, 0);
  check_everywhere(
      ~is_nan(values) | is_infinite,
      format("the {} cannot be found: a matrix holds NaN, or is too ill-conditioned", what),
      ErrorKind::LinAlg);
  return where(is_infinite, kNaN, values);
}

Tensor order_of(Tensor values, bool descending) {
  return values.wrap(values.graph().argsort(values.value(), values.rank() - 1, descending));
}

/// Element i joins i - 1 and i.
Tensor couplings(Tensor band, int offset) {
  const Sym n = band.size(-2);
  return resized(pad_last(diagonal(band.slice(-1, 0, n), offset, -2, -1), {1}, {0}, 0), {n});
}

/// Reflectors that start one below the diagonal, as ones that start on it, after one that does
/// nothing. `rows` has a reflector in each row.
Reflectors one_lower(Tensor rows, Tensor taus) {
  Index position = coordinates(rows.shape());
  position.end()[-2] = max(position.end()[-2] - 1, 0);
  return {transposed(rows.view(rows.shape(), position)), shifted(taus, -1, -1)};
}

/// For a matrix with at least as many rows as columns. Without `u_columns` it gives only values.
Svd decompose_tall(Tensor a, const std::optional<Sym>& u_columns) {
  const Sym m = a.size(-2);
  const Sym n = a.size(-1);
  // The vectors of the square part, with an identity for the rest of the space.
  const auto extended = [&](Tensor square) {
    const Tensor padded = resized(square, {m, u_columns.value_or(n)});
    return where(
        (above_diagonal(padded) == 0) & (arange(a.graph(), padded.size(-1)) >= a.number(n)), 1,
        padded);
  };
  if (m != n && m.hint() >= 2 * n.hint()) {
    const Reflectors q = qr_factors(a);
    const Tensor top = q.columns.slice(-2, 0, n);
    Svd svd = decompose_tall(upper_triangle(top), u_columns ? std::optional(n) : std::nullopt);
    if (u_columns) svd.u = times_q(q, extended(svd.u));
    return svd;
  }
  const Tensor band = routine(Bidiagonal, {stored(transposed(a))}, {n, m + 2});
  const Tensor found =
      routine(BidiagonalSvd, {diagonal(band.slice(-1, 0, n), 0, -2, -1), couplings(band, -1)},
              {n, u_columns ? 1 + 2 * n : 1});
  const Tensor sizes = abs(found.select(-1, 0));
  const Tensor order = order_of(sizes, true);
  Svd svd{.values = take_elements(sizes, -1, order)};
  if (!u_columns) return svd;
  const Tensor sorted = take_rows(found, order);
  const Tensor left = transposed(sorted.slice(-1, 1, n));
  const Tensor right = sorted.slice(-1, 1 + n, n) * where(sorted.slice(-1, 0, 1) < 0, -1, 1);
  svd.u = times_q({transposed(band.slice(-1, 0, m)), band.select(-1, m)}, stored(extended(left)));
  svd.v = times_q(one_lower(stored(transposed(band.slice(-1, 0, n))), band.select(-1, m + 1)),
                  stored(transposed(right)));
  return svd;
}

/// The unitary matrix that makes each block of a real Schur form triangular.
struct BlockRotations {
  Tensor opens;
  /// Column j of M G is `own[j]` times that of M, plus `other[j]` times its partner in the block.
  Tensor own;
  Tensor other;

  Tensor partner(Tensor x, int64_t dim) const {
    return where(opens.unsqueeze(dim == -1 ? -2 : -1), shifted(x, dim, 1), shifted(x, dim, -1));
  }
  /// G^H T G
  Tensor around(Tensor t) const {
    const Tensor right = t * own.unsqueeze(-2) + partner(t, -1) * other.unsqueeze(-2);
    return right * conjugate(own).unsqueeze(-1) +
           scale_parts(partner(right, -2), other.unsqueeze(-1));
  }
  Tensor times(Tensor x) const {
    return x * own.unsqueeze(-1) - scale_parts(partner(x, -2), other.unsqueeze(-1));
  }
};

/// Each column has length 1, and a complex one's largest element is real.
Tensor normalized(Tensor vectors, Tensor values) {
  const Axes rows{vectors.rank() - 2};
  const Tensor squares = vectors.real() * vectors.real() + vectors.imag() * vectors.imag();
  const Tensor place = squares.reduce(ReduceOp::ArgMax, rows);
  const Tensor peak = from_parts(take_elements(vectors.real(), -2, place),
                                 take_elements(vectors.imag(), -2, place));
  const Tensor side = values.imag().unsqueeze(-2);
  const Tensor turned = vectors * scale_parts(conjugate(peak), 1 / abs(peak));
  const Tensor is_peak = arange(vectors.graph(), vectors.size(-2)).unsqueeze(1) == place;
  const Tensor exact = from_parts(where(side == 0, vectors.real(), turned.real()),
                                  where((side == 0) | is_peak, 0, turned.imag()));
  const Tensor unit = scale_parts(exact, rsqrt(squares.sum(rows)));
  return where(side < 0, conjugate(shifted(unit, -1, -1)), unit);
}

}  // namespace

Eigenpairs symmetric_eigenpairs(Tensor a, bool reads_upper, bool wants_vectors) {
  const Sym n = a.size(-1);
  const Tensor upper = upper_triangle(reads_upper ? a : transposed(a));
  const Tensor unit = unit_of(upper);
  const Tensor band = routine(Tridiagonal, {stored(upper / unit)}, {n, n + 1});
  const Tensor found =
      routine(TridiagonalEigen, {diagonal(band.slice(-1, 0, n), 0, -2, -1), couplings(band, 1)},
              {n, wants_vectors ? 1 + n : 1});
  const Tensor values = rescaled(found.select(-1, 0), unit, "eigenvalues");
  const Tensor order = order_of(values, false);
  Eigenpairs pairs{take_elements(values, -1, order)};
  if (wants_vectors) {
    const Tensor sorted = stored(take_rows(found.slice(-1, 1, n), order));
    pairs.vectors =
        times_q(one_lower(band.slice(-1, 0, n), band.select(-1, n)), stored(transposed(sorted)));
  }
  return pairs;
}

// In float64, since the eigenvalues of a matrix that is not symmetric may be ill-conditioned.
Eigenpairs eigenpairs(Tensor given, bool wants_vectors) {
  const Sym n = given.size(-1);
  const DType dtype = complex_dtype(given.dtype());
  check_everywhere(abs(given) < kInfinity, "a matrix holds NaN or an infinity", ErrorKind::LinAlg);
  const Tensor unit = unit_of(given).to(DType::Float64);
  const Tensor schur =
      routine(Schur, {stored(given.to(DType::Float64) / unit)}, {wants_vectors ? 2 * n : n, n});
  const Tensor t = schur.slice(-2, 0, n);

  // The eigenvalues of a block [a b; c d] are d + z and its partner, with the vector (z, c).
  const Tensor a = diagonal(t, 0, -2, -1);
  const Tensor b = resized(diagonal(t, 1, -2, -1), {n});
  const Tensor c = resized(diagonal(t, -1, -2, -1), {n});
  const Tensor d = shifted(a, -1, 1);
  const Tensor gap = (a - d) * 0.5;
  const Tensor discriminant = gap * gap + b * c;
  const Tensor root = sqrt(abs(discriminant));
  const Tensor is_real = discriminant >= 0;
  const Tensor z =
      from_parts(where(is_real, gap + copy_sign(root, gap), gap), where(is_real, 0, root));
  const Tensor second =
      where(is_real, d - where(z.real() == 0, 0, b * c / z.real()), conjugate(d + z));
  const Tensor opens = c != 0;
  const Tensor closes = shifted(c, -1, -1) != 0;
  const auto by_place = [&](Tensor first, Tensor next, Tensor alone) {
    return where(opens, first, where(closes, shifted(next, -1, -1), alone));
  };
  const Tensor values = by_place(d + z, second, a);
  Eigenpairs pairs{
      from_parts(rescaled(values.real(), unit, "eigenvalues"), values.imag() * unit.select(-1, 0))
          .to(dtype)};
  if (!wants_vectors) return pairs;

  const Tensor length = hypot(abs(z), c);
  const Tensor cosine = scale_parts(z, 1 / length);
  const BlockRotations g{opens, by_place(cosine, conjugate(cosine), 1),
                         by_place(c / length, -c / length, 0)};
  const Tensor triangle = where(above_diagonal(t) == 0, values.unsqueeze(-1), g.around(t));
  const Tensor parts =
      routine(TriangularEigenvectors, {triangle.real(), triangle.imag()}, {2, n, n});
  const Tensor x = g.times(Tensor::complex(parts.select(-3, 0), parts.select(-3, 1)));
  const Tensor basis = transposed(schur.slice(-2, n, n));
  pairs.vectors =
      normalized(Tensor::complex(matmul(basis, x.real()), matmul(basis, x.imag())), values)
          .to(dtype);
  return pairs;
}

Svd singular_value_decomposition(Tensor a, SingularVectors wanted) {
  const Sym m = a.size(-2);
  const Sym n = a.size(-1);
  const Sym is_tall = less_equal(n, m);
  const Shape shape = extended(batch_of(a), {max(m, n), min(m, n)});
  Index position = coordinates(shape);
  const Sym row = position.end()[-2];
  const Sym column = position.back();
  position.end()[-2] = select(is_tall, row, column);
  position.back() = select(is_tall, column, row);
  const Tensor unit = unit_of(a);
  const bool is_full = wanted == SingularVectors::Full;
  std::optional<Sym> u_columns;
  if (wanted != SingularVectors::None) u_columns = is_full ? max(m, n) : min(m, n);
  const Svd tall = decompose_tall(a.view(shape, position) / unit, u_columns);
  Svd svd{.values = rescaled(tall.values, unit, "singular values")};
  if (!u_columns) return svd;
  const auto side = [&](Tensor if_tall, Tensor if_wide, const Sym& rows) {
    const Shape sizes{rows, is_full ? rows : min(m, n)};
    if (is_tall.is_constant()) return resized(is_tall == 1 ? if_tall : if_wide, sizes);
    return where(truth(a.number(is_tall).to(DType::Int64)), resized(if_tall, sizes),
                 resized(if_wide, sizes));
  };
  svd.u = side(tall.u, tall.v, m);
  svd.v = side(tall.v, tall.u, n);
  return svd;
}

}  // namespace wootz::ops
