#include "ops/philox.h"

#include <algorithm>

#include "ops/elementwise.h"

namespace wootz::ops {
namespace {

constexpr int kRounds = 10;
constexpr int64_t kMultiplier = 0xD256D193;
constexpr int64_t kKeyStep = 0x9E3779B9;
/// Each draw has 2^40 counters to itself.
constexpr int kCounterBits = 40;

Tensor high_half(Tensor x) { return apply(ScalarOp::ShiftRight, x, 32); }

}  // namespace

Tensor RandomWords::joined() const {
  return apply(ScalarOp::ShiftLeft, first.to(DType::UInt64), 32) | second.to(DType::UInt64);
}

RandomWords draw_words(GraphBuilder& graph, const Shape& shape) {
  const std::vector<NamedValue>& inputs = graph.graph().inputs;
  const auto input = std::ranges::find(inputs, kSeedInput, &NamedValue::name);
  support_only(input != inputs.end(),
               "random numbers are drawn only under torch.compile(backend=\"wootz\"), and outside "
               "cond and while_loop");
  const Tensor seed(graph, input->value);
  // No two draws begin at the same node.
  const int64_t stream = std::ssize(graph.graph().nodes) << kCounterBits;
  // It is stored apart, so that draws of one shape share their kernel.
  const Tensor start = seed.wrap(graph.materialize((seed.select(0, 1) + stream).value()));
  const Tensor position =
      iota(graph, shape, linearize(coordinates(shape), contiguous_strides(shape)));
  const Tensor counter = (position + start).to(DType::UInt64);

  // Each word is the low half of a uint64, whose high half is junk: no round converts anything.
  Tensor first = counter;
  Tensor second = high_half(counter);
  Tensor key = seed.select(0, 0).to(DType::UInt64);
  for (int round = 0; round < kRounds; ++round) {
    const Tensor product = (first & int64_t{UINT32_MAX}) * kMultiplier;
    first = high_half(product) ^ key ^ second;
    second = product;
    key = key + kKeyStep;
  }
  return {first.to(DType::UInt32), second.to(DType::UInt32)};
}

}  // namespace wootz::ops
