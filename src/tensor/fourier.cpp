#include "tensor/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <span>

#include "tensor/addressing.h"
#include "tensor/complex.h"
#include "tensor/contraction.h"
#include "tensor/elementwise.h"

namespace wootz::ops {
namespace {

/// A stage costs 8 flops for each element and unit of its radix, and a pass over memory.
constexpr int64_t kLargestRadix = 32;
constexpr int64_t kLongestSingleStage = 64;
/// From here on a prime's own matrix costs more than Bluestein's three transforms.
constexpr int64_t kLargestPrime = 256;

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

/// [rows, columns] of the root whose steps are the product of the coordinates.
Tensor root_table(Tensor like, const Shape& shape, const Sym& period, Direction direction) {
  const Index at = coordinates(shape);
  return roots_of_unity(iota(like.graph(), shape, at[0] * at[1]), period, direction, like.dtype());
}

/// One real product, with the parts side by side in both operands.
Tensor direct_transform(Tensor x, Direction direction, const Sym& count) {
  const Tensor roots = root_table(x, {x.size(-1), count}, x.size(-1), direction);
  Tensor matrix = concat({roots.real(), roots.imag()}, 1);
  if (is_complex(x.dtype())) {
    matrix = concat({matrix, concat({-roots.imag(), roots.real()}, 1)}, 0);
    x = concat({x.real(), x.imag()}, -1);
  }
  const Tensor parts = matmul(x, matrix);
  return Tensor::complex(parts.slice(-1, 0, count), parts.slice(-1, count, count));
}

/// Cooley and Tukey's method along the last axis, whose length is the product of `radices`.
Tensor staged_transform(Tensor x, std::span<const Sym> radices, Direction direction,
                        const Sym& count) {
  if (radices.size() == 1) return direct_transform(x, direction, count);
  const Sym& radix = radices[0];
  const Sym rest = element_count(radices.subspan(1));
  const Tensor columns =
      direct_transform(x.unflatten(-1, {radix, rest}).transpose(-2, -1), direction, radix);
  const Tensor turned = columns * root_table(x, {rest, radix}, radix * rest, direction);
  const Tensor rows = staged_transform(turned.transpose(-2, -1), radices.subspan(1), direction,
                                       ceil_div(count, radix));
  return rows.transpose(-2, -1).flatten(-2, -1).slice(-1, 0, count);
}

/// As few and as even as can be. None if `length` has a large prime factor.
Shape choose_radices(int64_t length) {
  if (length <= kLongestSingleStage) return {length};
  Ints primes;
  for (int64_t prime = 2; prime <= kLargestPrime; ++prime) {
    for (; length % prime == 0; length /= prime) primes.push_back(prime);
  }
  if (length != 1) return {};
  std::ranges::reverse(primes);
  for (size_t stages = 1;; ++stages) {
    Ints radices(stages, 1);
    for (const int64_t prime : primes) *std::ranges::min_element(radices) *= prime;
    if (std::ranges::max(radices) <= std::max(kLargestRadix, primes[0]))
      return {radices.begin(), radices.end()};
  }
}

/// Radices whose product is at least `length`. A graph has a fixed number of stages, so where the
/// length varies their size does.
Shape radices_to_cover(Tensor like, const Sym& length) {
  if (length.is_constant())
    return choose_radices(static_cast<int64_t>(std::bit_ceil<uint64_t>(length.offset())));
  const Tensor root = power(like.number(max(length, 1)).to(DType::Float64), 1.0 / 3);
  const auto typical = static_cast<int64_t>(std::cbrt(std::max<int64_t>(length.hint(), 1))) + 1;
  return Shape(3, read_size(floor(root) + 1, {2, int64_t{1} << 20}, typical));
}

/// Bluestein's method: between two chirps, the transform is a convolution of any length that fits.
Tensor chirp_transform(Tensor x, Direction direction, const Sym& count) {
  const Sym length = x.size(-1);
  const Shape radices = radices_to_cover(x, 2 * length - 1);
  const Sym padded = element_count(radices);
  const auto transform = [&](Tensor y, Direction way, const Sym& kept) {
    return staged_transform(y, radices, way, kept);
  };
  const auto chirp = [&](const Sym& size, const Sym& place, DType dtype) {
    const Tensor places = iota(x.graph(), {size}, place);
    return roots_of_unity(places * places, 2 * length, direction, dtype);
  };
  const Sym place = Sym::variable(0, padded);
  const Tensor filter = conjugate(chirp(padded, min(place, padded - place), DType::Float64));
  const Tensor response = scale_parts(transform(filter, Direction::Forward, padded),
                                      1 / x.number(padded).to(DType::Float64))
                              .to(complex_dtype(x.dtype()));
  const Tensor signal = x * chirp(length, Sym::variable(0, length), x.dtype());
  const auto extended = [&](Tensor part) { return pad_last(part, {0}, {padded - length}, 0); };
  const Tensor spectrum =
      transform(Tensor::complex(extended(signal.real()), extended(signal.imag())),
                Direction::Forward, padded);
  return transform(spectrum * response, Direction::Backward, count) *
         chirp(count, Sym::variable(0, count), x.dtype());
}

}  // namespace

Tensor fourier_transform(Tensor x, int axis, Direction direction, const Sym& count) {
  const Sym length = x.size(axis);
  x = x.move_axis(axis, -1);
  const Shape radices = length.is_constant()                   ? choose_radices(length.offset())
                        : length.bounds().max <= kLargestPrime ? Shape{length}
                                                               : Shape();
  const Tensor result = radices.empty() ? chirp_transform(x, direction, count)
                                        : staged_transform(x, radices, direction, count);
  return result.move_axis(-1, axis);
}

}  // namespace wootz::ops
