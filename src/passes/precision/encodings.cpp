#include "passes/precision/encodings.h"

#include <limits>

#include "graph/packing.h"
#include "tensor/addressing.h"
#include "tensor/elementwise.h"

namespace wootz::encodings {
namespace {

using enum ReduceOp;

constexpr PackingTraits kNibbles = traits_of(prim::Packing::Nibbles);

/// The scale of a channel of zeros. A NaN or an infinity stays in its scale, and so in the result.
constexpr double kSmallestScale = std::numeric_limits<float>::min();

Tensor rounded(Tensor x) { return apply(ScalarOp::Round, x); }
Tensor as_bytes(Tensor whole, DType dtype) { return whole.to(DType::Int32).to(dtype); }
Tensor bits_of(Tensor x) {
  const DType narrow = is_half(x.dtype()) ? DType::UInt16 : DType::UInt8;
  return x.wrap(x.graph().bitcast(x.value(), x.dtype() == DType::Float32 ? DType::Int32 : narrow));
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

/// [batch..., groups, size, columns]
Tensor in_groups(Tensor matrix, int size) {
  matrix = padded(matrix, -2, size);
  return matrix.unflatten(-2, {floor_div(matrix.size(-2), size), size});
}

/// The matrix of words in which each group's 4-bit codes are followed by its parameters.
Tensor groups_in_words(Tensor codes, Tensor parameters) {
  const Tensor words = joined_rows(as_bytes(codes, DType::UInt8), kNibbles.codes_in_word());
  return words.wrap(words.graph().concat({words.value(), parameters.value()}, words.axis(-2)))
      .flatten(-3, -2);
}

}  // namespace

Tensor padded(Tensor x, int64_t dim, int multiple) {
  const Shape before(x.rank(), 0);
  Shape after = before;
  after[x.axis(dim)] = ceil_div(x.size(dim), multiple) * multiple - x.size(dim);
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
  const Tensor groups = in_groups(matrix, kNibbles.depth);
  const ops::Axes within{groups.axis(-2)};
  const Tensor offset = groups.reduce(Min, within).to(DType::BFloat16);
  const Tensor range = groups.reduce(Max, within) / kHighest - offset.widened() / kHighest;
  const Tensor scale = maximum(range, kSmallestScale).to(DType::BFloat16);
  const Tensor codes = clamp(rounded((groups - offset.widened()) / scale.widened()), 0, kHighest);
  return groups_in_words(codes, joined({bits_of(scale), bits_of(offset)}));
}

Tensor in_nibbles(const Int4Weights& weights) {
  const auto& [codes, scales, zeros] = weights;
  const Tensor parameters = zeros ? ops::concat({scales, -*zeros * scales}, -2) : scales;
  return groups_in_words(in_groups(codes, kNibbles.depth), bits_of(parameters));
}

Tensor in_float4s(Tensor matrix) {
  const Tensor groups = in_groups(matrix, traits_of(prim::Packing::Float4s).depth);
  const ops::Axes within{groups.axis(-2)};
  const Tensor largest = abs(groups).reduce(Max, within);
  const auto scale_for = [&](Tensor highest) { return maximum(largest / highest, kSmallestScale); };
  const auto codes_for = [&](Tensor scale) {
    const Tensor halves = groups / scale;
    return clamp(halves, -4, 4) / 2 + (clamp(halves, -8, 8) + halves) / 4 + 7;
  };
  // Doubling makes any group's largest number 4 or 6, and the wrong guess falls between codes.
  const Tensor guess = codes_for(scale_for(12));
  const Tensor misfit = abs(guess - rounded(guess)).reduce(Max, within);
  const Tensor scale = where(misfit < 0.125, scale_for(12), scale_for(8));
  return groups_in_words(rounded(codes_for(scale)), bits_of(scale));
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
