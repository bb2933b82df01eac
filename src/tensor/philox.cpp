#include "tensor/philox.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "execute/host_call.h"
#include "tensor/elementwise.h"

namespace wootz::ops {
namespace {

constexpr int kRounds = 10;
constexpr int64_t kMultiplier = 0xD256D193;
constexpr int64_t kKeyStep = 0x9E3779B9;
/// Each draw has 2^40 counters to itself.
constexpr int kCounterBits = 40;

Tensor high_half(Tensor x) { return apply(ScalarOp::ShiftRight, x, 32); }

thread_local GivenSeed* given_seed = nullptr;

Tensor next_seed(GraphBuilder& graph) {
  if (given_seed != nullptr) return given_seed->next();
  return {graph, graph.host_call({std::string(kDrawSeed), {{DType::Int64, {2}}}}, {})[0]};
}

RandomWords philox(Tensor given_key, Tensor counter) {
  // Each word is the low half of a uint64, whose high half is junk: no round converts anything.
  Tensor first = counter.to(DType::UInt64);
  Tensor second = high_half(first);
  Tensor key = given_key.to(DType::UInt64);
  for (int round = 0; round < kRounds; ++round) {
    const Tensor product = (first & int64_t{UINT32_MAX}) * kMultiplier;
    first = high_half(product) ^ key ^ second;
    second = product;
    key = key + kKeyStep;
  }
  return {first.to(DType::UInt32), second.to(DType::UInt32)};
}

}  // namespace

GivenSeed::GivenSeed(Tensor seed) : seed_(seed), outer_(given_seed) {
  require(seed.dtype() == DType::Int64 && seed.shape() == Shape{2},
          "a seed must be int64[2], not {}", seed);
  given_seed = this;
}

GivenSeed::~GivenSeed() { given_seed = outer_; }

bool GivenSeed::exists() { return given_seed != nullptr; }

Tensor GivenSeed::next() {
  GraphBuilder& graph = seed_.graph();
  const Tensor step = iota(graph, {2}, coordinates(seed_.shape())[0]) * (draws_++ << kCounterBits);
  // It is stored apart, so that draws of one shape share their kernel.
  return seed_.wrap(graph.materialize((seed_ + step).value()));
}

Tensor RandomWords::joined() const {
  return apply(ScalarOp::ShiftLeft, first.to(DType::UInt64), 32) | second.to(DType::UInt64);
}

RandomWords draw_words(GraphBuilder& graph, const Shape& shape) {
  for (const Sym& size : shape) check(graph, less_equal(0, size), "the size {} is negative", size);
  const Tensor seed = next_seed(graph);
  const Tensor position =
      iota(graph, shape, linearize(coordinates(shape), contiguous_strides(shape)));
  const Tensor counter = position + seed.select(0, 1);
  return philox(seed.select(0, 0), counter);
}

Tensors draw_seed(GraphBuilder& graph) {
  const Tensor seed = next_seed(graph);
  return {seed.select(0, 0), seed.select(0, 1)};
}

Tensor open_uniform_at(Tensor key, Tensor counter) {
  // As the fraction of a number from 1 to 2, whose last bit is set.
  const Tensor fraction = apply(ScalarOp::ShiftRight, philox(key, counter).joined(), 12);
  const Tensor bits = fraction | (std::bit_cast<int64_t>(1.0) | 1);
  return key.wrap(key.graph().bitcast(bits.value(), DType::Float64)) - 1;
}

Tensor unit_uniform(GraphBuilder& graph, const Shape& shape, DType dtype) {
  require(is_floating(dtype), "the dtype must be a float, not {}", dtype);
  const RandomWords words = draw_words(graph, shape);
  const bool is_long = dtype == DType::Float64;
  const Tensor word = is_long ? words.joined() : words.first;
  const int bits = 1 - std::ilogb(epsilon(dtype));
  const Tensor top = apply(ScalarOp::ShiftRight, word, size_in_bits(word.dtype()) - bits);
  return top.to(is_long ? DType::Int64 : DType::Int32).to(widen(dtype)) * std::ldexp(1.0, -bits);
}

Tensor open_uniform(GraphBuilder& graph, const Shape& shape, DType dtype) {
  // The lowest draw stands for the middle of its interval.
  return maximum(unit_uniform(graph, shape, widen(dtype)), epsilon(widen(dtype)) / 4);
}

/// By the transform of Box and Muller.
Tensor unit_normal(GraphBuilder& graph, const Shape& shape, DType dtype) {
  const Tensor tail = 1 - unit_uniform(graph, shape, widen(dtype));
  const Tensor turn = unit_uniform(graph, shape, widen(dtype));
  return sqrt(-2 * log(tail)) * apply(ScalarOp::Cos, turn * (2 * std::numbers::pi));
}

}  // namespace wootz::ops
