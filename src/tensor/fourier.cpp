#include "tensor/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "tensor/addressing.h"
#include "tensor/complex.h"
#include "tensor/element_loop.h"
#include "tensor/elementwise.h"
#include "tensor/iteration.h"
#include "tensor/matrices.h"

namespace wootz::ops {
namespace {

using namespace fourier;

/// From here on a prime's own butterfly costs more than Bluestein's transforms.
constexpr int64_t kLargestPrime = 700;
/// The routine keeps a vector of lines in the second cache, and is slow without one.
constexpr int64_t kLongestAtOnce = 2048;
constexpr int64_t kFewestLines = 8;

/// exp(±2πi * steps / period). The angle is reduced in integers, and quarter turns are exact.
Tensor roots_of_unity(Tensor steps, const Sym& period, Direction direction, DType dtype) {
  const Tensor turn = steps.number(max(period, 1));
  steps = steps % turn;
  const Tensor angle = steps.to(DType::Float64) * (2 * std::numbers::pi) / turn;
  const Tensor is_real = steps * 2 % turn == 0;
  const Tensor cosine = where((steps * 4 % turn == 0) & ~is_real, 0, apply(ScalarOp::Cos, angle));
  const Tensor sine = where(is_real, 0, apply(ScalarOp::Sin, angle) * static_cast<int>(direction));
  return Tensor::complex(cosine, sine).to(complex_dtype(dtype));
}

/// The Fourier routine. `shape` is that of its result for one item of the batch.
Tensor run_routine(Tensor lines, const Sym& length, Direction direction, int form,
                   const Shape& shape, MaybeTensor turns = std::nullopt) {
  GraphBuilder& graph = lines.graph();
  const Shape batch = batch_of(lines);
  const Tensor roots =
      as_real(roots_of_unity(arange(graph, length), length, direction, lines.dtype()));
  const Values operands{lines.value(), in_batch(roots, batch).value(),
                        in_batch(turns.value_or(roots), batch).value()};
  form |= (direction == Direction::Backward ? kBackward : 0) | (turns ? kTurns : 0);
  return lines.wrap(
      add_routine(graph, prim::RoutineKind::Fourier, operands, lines.dtype(), shape, form));
}

/// Of rows in pairs, whose length is `rows` times `columns`. As a matrix, each is transformed down
/// its columns and then along its rows, and so fills the vectors by itself.
Tensor in_two_steps(Tensor x, const Sym& rows, const Sym& columns, Direction direction,
                    int form = 0) {
  const Shape shape{x.size(0), rows, 2 * columns};
  const Index at = coordinates(shape);
  const Tensor turned =
      run_routine(x.view(shape, {at[0], at[1] * 2 * columns + at[2]}), rows, direction,
                  form | kReadsColumns | kWritesColumns, {rows, 2 * columns},
                  in_pairs(root_table(x, {rows, columns}, rows * columns, direction)));
  const Tensor result =
      run_routine(turned, columns, direction, form | kWritesColumns, {columns, 2 * rows})
          .flatten(1, 2);
  return result.slice(1, 0, x.size(1));
}

/// Whether no prime factor is large.
Sym is_smooth(Tensor like, const Sym& length) {
  if (length.bounds().max <= kLargestPrime) return 1;
  if (std::optional<int64_t> rest = length.as_constant()) {
    for (int64_t factor = 2; factor <= kLargestPrime; ++factor) {
      while (*rest % factor == 0) *rest /= factor;
    }
    return *rest == 1 ? 1 : 0;
  }
  ElementLoop loop({like.number(length)});
  const Tensor rest = loop.carry(loop[0]);
  const Tensor factor = loop.carry(2);
  const Tensor divides = rest % factor == 0;
  loop.set_next(rest, where(divides, rest / factor, rest));
  loop.set_next(factor, where(divides, factor, factor + 1));
  const Tensor is_small = rest <= kLargestPrime;
  return read_size(loop.finish(is_small, ~is_small & (factor <= kLargestPrime), INT64_MAX), {0, 1},
                   1);
}

/// The greatest that is at most the root of `length`.
Sym middle_divisor(Tensor like, const Sym& length) {
  auto divisor = static_cast<int64_t>(std::sqrt(std::max<int64_t>(length.hint(), 1)));
  while (length.hint() % divisor != 0) --divisor;
  if (length.is_constant()) return divisor;
  ElementLoop loop({like.number(length)});
  const Tensor candidate =
      loop.carry(maximum(sqrt(loop[0].to(DType::Float64)).to(DType::Int64), 1));
  loop.set_next(candidate, candidate - 1);
  return read_size(loop.finish(candidate, loop[0] % candidate != 0, INT64_MAX), {1, INT32_MAX},
                   divisor);
}

/// Two powers of two, as even as can be, whose product is the least that reaches `length`.
Shape sides_to_cover(Tensor like, const Sym& length) {
  const int typical = std::bit_width<uint64_t>(std::max<int64_t>(length.hint(), 2) - 1);
  const Tensor bits =
      ceil(apply(ScalarOp::Log2, like.number(max(length, 1)).to(DType::Float64))).to(DType::Int64);
  Shape sides;
  for (const int odd : {0, 1}) {
    const int64_t hint = int64_t{1} << ((typical + odd) / 2);
    sides.push_back(
        length.is_constant()
            ? hint
            : read_size(apply(ScalarOp::ShiftLeft, 1, (bits + odd) / 2), {1, 1 << 25}, hint));
  }
  return sides;
}

/// Bluestein's method: between two chirps, the transform is a convolution of any length that fits.
Tensor by_chirps(Tensor x, const Sym& length, Direction direction) {
  const Shape sides = sides_to_cover(x, 2 * length - 1);
  const Sym padded = element_count(sides);
  const auto transform = [&](Tensor z, Direction way) {
    return from_pairs(in_two_steps(in_pairs(z), sides[0], sides[1], way, kPowerOfTwo));
  };
  const auto chirp = [&](const Sym& size, const Sym& place, DType dtype) {
    const Tensor places = iota(x.graph(), {size}, place);
    return roots_of_unity(places * places, 2 * length, direction, dtype);
  };
  const Sym place = Sym::variable(0, padded);
  // A fixed filter is computed only once, and may as well be exact.
  const DType wide = length.is_constant() ? DType::Float64 : x.dtype();
  const Tensor filter = conjugate(chirp(padded, min(place, padded - place), wide)).unsqueeze(0);
  const Tensor response =
      scale_parts(transform(filter, Direction::Forward), 1 / x.number(padded).to(wide))
          .to(complex_dtype(x.dtype()));
  const Tensor turns = chirp(length, Sym::variable(0, length), x.dtype());
  const Tensor signal =
      from_pairs(pad_last(in_pairs(from_pairs(x) * turns), {0}, {2 * (padded - length)}, 0));
  const Tensor spectrum = transform(signal, Direction::Forward);
  return in_pairs(transform(spectrum * response, Direction::Backward).slice(-1, 0, length) * turns);
}

/// Whether one call of the routine suits a smooth length.
Sym fits_at_once(const Sym& length, const Sym& lines) {
  return less_equal(length, lines.hint() >= kFewestLines ? kLongestAtOnce : kLargestPrime);
}

/// Of rows in pairs.
Tensor of_complex_rows(Tensor rows, const Sym& length, Direction direction) {
  const auto at_once = [&](Tensor x) { return run_routine(x, length, direction, 0, x.shape()); };
  const auto in_steps = [&](Tensor x) {
    const Sym divisor = middle_divisor(x, length);
    return in_two_steps(x, divisor, floor_div(length, divisor), direction);
  };
  return choose(
      is_smooth(rows, length), rows,
      [&](Tensor x) { return choose(fits_at_once(length, x.size(0)), x, at_once, in_steps); },
      [&](Tensor x) { return by_chirps(x, length, direction); });
}

Tensor scaled(Tensor x, MaybeTensor scale) { return scale ? x * *scale : x; }

/// Whether each bin is the mean or the highest frequency, which are real for a real signal.
Tensor is_real_bin(Tensor like, const Sym& length) {
  const Tensor twice = arange(like.graph(), like.size(-1)) * 2;
  return (twice == 0) | (twice == like.number(length));
}

/// `x` is [lines, points].
Tensor of_rows(Tensor x, const Sym& length, Real real, Direction direction, MaybeTensor scale) {
  const Sym lines = x.size(0);
  if (real != Real::Neither && length.is_constant() && divide_exactly(length, 2) &&
      is_smooth(x, length) == 1 && fits_at_once(floor_div(length, 2), lines) == 1) {
    if (real == Real::Output)
      return scaled(run_routine(in_pairs(x), length, direction, kRealOutput, {lines, length}),
                    scale);
    return from_pairs(
        scaled(run_routine(x, length, direction, kRealInput, {lines, 2 * half_of(length)}), scale));
  }
  x = real == Real::Output ? whole_spectrum(x, length) : x.to(complex_dtype(x.dtype()));
  const Tensor z = from_pairs(scaled(of_complex_rows(in_pairs(x), length, direction), scale));
  if (real == Real::Neither) return z;
  return real == Real::Output ? z.real() : half_spectrum(z, length);
}

}  // namespace

Tensor root_table(Tensor like, const Shape& shape, const Sym& period, Direction direction) {
  const Index at = coordinates(shape);
  return roots_of_unity(iota(like.graph(), shape, at[0] * at[1]), period, direction, like.dtype());
}

Tensor in_pairs(Tensor z) { return as_real(z).flatten(-2, -1); }

Tensor from_pairs(Tensor x) { return as_complex(x.unflatten(-1, {floor_div(x.size(-1), 2), 2})); }

Tensor half_spectrum(Tensor whole, const Sym& length) {
  const Tensor half = whole.slice(-1, 0, half_of(length));
  return Tensor::complex(half.real(), where(is_real_bin(half, length), 0, half.imag()));
}

Tensor whole_spectrum(Tensor half, const Sym& length) {
  Shape shape = half.shape();
  shape.back() = length;
  Index position = coordinates(shape);
  position.back() = min(position.back(), length - position.back());
  const Tensor whole = half.view(shape, position);
  const Tensor is_mirrored = arange(half.graph(), length) * 2 > half.number(length);
  return Tensor::complex(whole.real(), where(is_real_bin(whole, length), 0,
                                             where(is_mirrored, -whole.imag(), whole.imag())));
}

Tensor fourier_transform(Tensor x, int axis, const Sym& length, Real real, Direction direction,
                         MaybeTensor scale) {
  const Sym columns = element_count(std::span(x.shape()).subspan(axis + 1));
  if (real == Real::Neither && columns.hint() >= kFewestLines && length.is_constant() &&
      is_smooth(x, length) == 1 && fits_at_once(length, columns) == 1) {
    const Tensor pairs = as_real(x.to(complex_dtype(x.dtype())));
    const Tensor result = run_routine(pairs.flatten(axis + 1, -1), length, direction,
                                      kReadsColumns | kWritesColumns, {length, 2 * columns});
    return as_complex(scaled(result, scale).reshape(pairs.shape()));
  }
  x = x.move_axis(axis, -1);
  Shape shape = x.shape();
  const Tensor result = of_rows(x.unsqueeze(0).flatten(0, -2), length, real, direction, scale);
  shape.back() = result.size(-1);
  return result.reshape(shape).move_axis(-1, axis);
}

}  // namespace wootz::ops
