#include "passes/encodings.h"

#include <limits>

#include "graph/packing.h"
#include "ops/elementwise.h"

namespace wootz::encodings {
namespace {

using enum ReduceOp;

/// The scale of a channel of zeros. A NaN or an infinity stays in its scale, and so in the result.
constexpr double kSmallestScale = std::numeric_limits<float>::min();

Tensor rounded(Tensor x) { return apply(ScalarOp::Round, x); }
Tensor as_bytes(Tensor whole, DType dtype) { return whole.to(DType::Int32).to(dtype); }
Tensor bits_of(Tensor x) {
  return x.wrap(x.graph().bitcast(x.value(), is_half(x.dtype()) ? DType::UInt16 : DType::UInt8));
}

/// Rows `first`, `first + step` and so on.
Tensor every(Tensor matrix, int step, int first) {
  return matrix.slice(-2, first, floor_div(matrix.size(-2), step), step);
}

/// The parts are unsigned, and fill a word evenly.
Tensor joined(const ops::Tensors& parts) {
  const int count = static_cast<int>(parts.size());
  Tensor word = parts[0].to(DType::Int32);
  for (int i = 1; i < count; ++i) {
    word = word | apply(ScalarOp::ShiftLeft, parts[i].to(DType::Int32), i * 32 / count);
  }
  return word;
}

Tensor joined_rows(Tensor matrix, int count) {
  matrix = padded(matrix, -2, count);
  ops::Tensors parts;
  for (int i = 0; i < count; ++i) parts.push_back(every(matrix, count, i));
  return joined(parts);
}

}  // namespace

Tensor padded(Tensor x, int64_t dim, int multiple) {
  const Shape before(x.rank(), 0);
  Shape after = before;
  after[x.axis(dim)] = mod(-x.size(dim), multiple);
  return x.wrap(x.graph().pad(x.value(), before, after, 0));
}

Quantized in_bytes(Tensor matrix, bool small_pairs) {
  Tensor sizes = abs(matrix);
  if (small_pairs) {
    const Tensor pairs = padded(matrix, -2, 2);
    const Tensor first = every(pairs, 2, 0);
    const Tensor second = every(pairs, 2, 1);
    // The sum's limit is even, so that two equal weights are both exact.
    sizes = maximum(maximum(abs(first), abs(second)), abs(first + second) * (127.0 / 126));
  }
  const Tensor scale = maximum(sizes.reduce(Max, {matrix.axis(-2)}) / INT8_MAX, kSmallestScale);
  return {as_bytes(rounded(matrix / scale), DType::Int8), scale};
}

Quantized in_unsigned_bytes(Tensor x, const ops::Axes& axes) {
  // The range holds zero, so that padding and what a ReLU leaves are exact.
  const Tensor low = minimum(x.reduce(Min, axes), 0);
  const Tensor high = maximum(x.reduce(Max, axes), 0);
  const Tensor scale = maximum(high / UINT8_MAX - low / UINT8_MAX, kSmallestScale);
  const Tensor inverse = 1 / scale;
  const Tensor zero_point = -rounded(low * inverse);
  const Tensor codes = minimum((rounded(x * inverse) + zero_point).to(DType::Int32), UINT8_MAX);
  return {codes.to(DType::UInt8), scale, zero_point};
}

Tensor in_words(Tensor matrix) {
  return joined_rows(bits_of(matrix), 32 / size_in_bits(matrix.dtype()));
}

Tensor in_nibbles(Tensor matrix) {
  constexpr int kHighest = 15;
  matrix = padded(matrix, -2, kNibblesInGroup);
  const Tensor groups =
      matrix.unflatten(-2, {floor_div(matrix.size(-2), kNibblesInGroup), kNibblesInGroup});
  const ops::Axes within{groups.axis(-2)};
  const Tensor offset = groups.reduce(Min, within).to(DType::BFloat16);
  const Tensor range = groups.reduce(Max, within) / kHighest - offset.widened() / kHighest;
  const Tensor scale = maximum(range, kSmallestScale).to(DType::BFloat16);
  const Tensor codes = clamp(rounded((groups - offset.widened()) / scale.widened()), 0, kHighest);
  const Tensor words = joined_rows(as_bytes(codes, DType::UInt8), kNibblesInWord);
  const Tensor parameters = joined({bits_of(scale), bits_of(offset)});
  return matrix.wrap(matrix.graph().concat({words.value(), parameters.value()}, within[0]))
      .flatten(-3, -2);
}

Standardized standardize(Tensor matrix) {
  const ops::Axes columns{matrix.axis(-1)};
  // A weight that is not finite must spoil only its own column.
  const Tensor average = matrix.mean(columns);
  const Tensor mean = where(abs(average) < ops::kInfinity, average, 0);
  const Tensor deviation = matrix - mean;
  const Tensor root = sqrt((deviation * deviation).mean(columns));
  const Tensor spread = where(root < ops::kInfinity, maximum(root, 0x1p-60), 1);
  return {mean, spread, deviation / spread};
}

}  // namespace wootz::encodings
