#include "passes/decoding/group_encoding.h"

#include "graph/quantized_groups.h"
#include "passes/precision/encodings.h"
#include "tensor/addressing.h"
#include "tensor/elementwise.h"

namespace wootz {
namespace {

using ops::Tensor;

/// The axis of a group's elements in [experts, panels, columns, groups, elements].
const ops::Axes kWithinGroup{4};

/// The last axis as two: groups, and their elements.
Tensor in_groups(Tensor x) {
  x = encodings::padded(x, x.axis(-1), kGroupDepth);
  return x.unflatten(-1, {floor_div(x.size(-1), kGroupDepth), kGroupDepth});
}

Tensor nearest_codes(Tensor x, int bits) {
  return clamp(apply(ScalarOp::Round, x), -zero_code(bits), zero_code(bits) - 1);
}

/// The element of the largest size takes the lowest code, which has no opposite. Nearby scales may
/// suit the others better, so each is tried, with the least-squares fit of its codes.
Tensor scale_of(Tensor groups, const GroupEncoding& encoding) {
  const Tensor high = groups.reduce(ReduceOp::Max, kWithinGroup);
  const Tensor low = groups.reduce(ReduceOp::Min, kWithinGroup);
  const Tensor peak = where(high > -low, high, low);
  const double lowest = -zero_code(encoding.bits);
  if (!encoding.importance) return peak / lowest;

  const Tensor importance = in_groups(*encoding.importance);
  const Tensor shares = groups * (1 / where(peak == 0, 1, peak));
  Tensor best_scale = 1 / lowest;
  Tensor best_gain = 0;
  for (const double step : {0.0, 0.6, -0.6, -1.2, 1.0, 0.3, -0.3, -0.9}) {
    const Tensor codes = nearest_codes(shares * (lowest + step), encoding.bits);
    const Tensor weighted = codes * importance;
    const Tensor agreement = (weighted * shares).sum(kWithinGroup);
    const Tensor scale = agreement / (weighted * codes).sum(kWithinGroup);
    const Tensor gain = agreement * scale;
    best_scale = where(gain > best_gain, scale, best_scale);
    best_gain = where(gain > best_gain, gain, best_gain);
  }
  return peak * best_scale;
}

/// What is to be rounded of `count` elements in each group. Each reader computes its own part,
/// since a value that they shared would be stored: a whole copy of the weight in float32.
Tensor part_of_groups(Tensor matrices, const GroupEncoding& encoding, int first, int count) {
  const auto part = [&](Tensor x) { return in_groups(x).slice(x.axis(-1) + 1, first, count); };
  const Tensor columns = encodings::padded(matrices.transpose(1, 2), 1, kQuantizedPanelWidth);
  Tensor x = part(columns.unflatten(
      1, {floor_div(columns.size(1), kQuantizedPanelWidth), kQuantizedPanelWidth}));
  if (encoding.shift) x = x - part(*encoding.shift);
  return encoding.factor ? x * part(1 / *encoding.factor) : x;
}

Tensor stored(Tensor x) { return x.wrap(x.graph().materialize(x.value())); }

}  // namespace

GroupedWeights encode_groups(Tensor matrices, const GroupEncoding& encoding) {
  const Tensor groups = part_of_groups(matrices, encoding, 0, kGroupDepth);
  const Tensor scales = scale_of(groups, encoding).to(DType::BFloat16);
  const Tensor divisor = where(scales.widened() == 0, 1, scales.widened());

  // A group's elements go round its words, to the next byte or nibble on each round.
  const int word_count = encoding.bits;
  Tensor words = 0;
  for (int first = 0; first < kGroupDepth; first += word_count) {
    const Tensor part = part_of_groups(matrices, encoding, first, word_count);
    const Tensor codes = nearest_codes(part / divisor, encoding.bits) + zero_code(encoding.bits);
    const int shift = 8 * (first / kGroupWords) + first % kGroupWords;
    const int mask = (1 << encoding.bits) - 1;
    words = words | apply(ScalarOp::ShiftLeft, codes.to(DType::Int32) & mask, shift);
  }
  return {stored(words.move_axis(2, 4)), stored(scales.squeeze(kWithinGroup).move_axis(2, 3))};
}

Tensor look_up_groups(const GroupedWeights& table, const Shape& shape, Value gather,
                      Value indices) {
  GraphBuilder& b = table.words.graph();
  const Index at = coordinates(shape);
  const auto from = [&](Tensor array, Index place) {
    place.insert(place.begin(),
                 {0, floor_div(at[0], kQuantizedPanelWidth), floor_div(at[1], kGroupDepth)});
    place.push_back(mod(at[0], kQuantizedPanelWidth));
    return array.wrap(b.add(gather->primitive, {array.view(shape, place).value(), indices},
                            array.dtype(), gather->shape));
  };
  const Sym& feature = std::get<prim::Gather>(gather->primitive).addressing.position[1];
  const Tensor shift =
      ops::iota(b, gather->shape, 8 * floor_div(mod(feature, kGroupDepth), kGroupWords));
  const Tensor word = from(table.words, {mod(at[1], kGroupWords)});
  const Tensor code = apply(ScalarOp::ShiftRight, word, shift.to(DType::Int32)) & 0xff;
  return (code - zero_code(8)).to(DType::Float32) * from(table.scales, {}).widened();
}

}  // namespace wootz
