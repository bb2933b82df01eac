#include "passes/lower_convolutions.h"

#include <algorithm>

#include "graph/layouts.h"
#include "graph/rewrite.h"
#include "graph/views.h"

namespace wootz {
namespace {

/// With fewer channels, as in an image, a row of the window is the longer run in memory.
constexpr int64_t kFewChannels = 8;

Value padded(GraphBuilder& b, Value x, const prim::Convolution& attributes) {
  std::vector<Sym> before{0, 0};
  std::vector<Sym> after{0, 0};
  before.insert(before.end(), attributes.pad_before.begin(), attributes.pad_before.end());
  after.insert(after.end(), attributes.pad_after.begin(), attributes.pad_after.end());
  return b.pad(x, before, after, 0);
}

Value as_matmul(GraphBuilder& b, Value old, Value x, Value weight, bool channels_last) {
  const auto& attributes = std::get<prim::Convolution>(old->primitive);
  const size_t spatial = attributes.stride.size();
  const Sym& inputs = weight->shape[1];
  const Sym outputs = floor_div(weight->shape[0], attributes.groups);
  Shape pixels = old->shape;
  pixels.erase(pixels.begin() + 1);
  // The depth runs through the window in the order that the input lies in memory.
  Shape taps(weight->shape.begin() + 2, weight->shape.end());
  taps.insert(channels_last ? taps.end() : taps.begin(), inputs);
  const auto tap_at = [&](const Sym& step) {
    Index tap = delinearize(step, taps);
    if (channels_last) std::rotate(tap.begin(), tap.end() - 1, tap.end());
    return tap;
  };

  const Shape left{attributes.groups, element_count(pixels), element_count(taps)};
  Index at = coordinates(left);
  const Index pixel = delinearize(at[1], pixels);
  Index tap = tap_at(at[2]);
  Index source{pixel[0], at[0] * inputs + tap[0]};
  for (size_t d = 0; d < spatial; ++d) {
    source.push_back(pixel[d + 1] * attributes.stride[d] + tap[d + 1] * attributes.dilation[d]);
  }
  Value windows = b.view(x, left, source);

  const Shape right{attributes.groups, left[2], outputs};
  at = coordinates(right);
  tap = tap_at(at[1]);
  tap.insert(tap.begin(), at[0] * outputs + at[2]);
  Value product = b.matmul(windows, b.view(weight, right, tap));

  at = coordinates(old->shape);
  const Sym channel = at[1];
  at.erase(at.begin() + 1);
  return b.view(product, old->shape,
                {floor_div(channel, outputs), linearize(at, contiguous_strides(pixels)),
                 mod(channel, outputs)});
}

}  // namespace

Graph lower_convolutions(const Graph& graph) {
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const auto* attributes = old->as<prim::Convolution>();
    if (attributes == nullptr) return nullptr;
    if (element_count(old->shape) == 0 || element_count(operands[1]->shape) == 0)
      return b.full_like(old, 0);
    Value x = operands[0];
    Value weight = operands[1];
    const bool is_channels_last = strides[old->operands[0]->id][1] == 1;
    if (attributes->groups > 1 && weight->shape[0] == attributes->groups && weight->shape[1] == 1) {
      return copy_node(
          b, old, {is_channels_last ? x : with_innermost(b, x, 1), with_innermost(b, weight, 0)});
    }
    if (is_channels_last) return as_matmul(b, old, padded(b, x, *attributes), weight, true);
    const bool is_pointwise = element_count(std::span(weight->shape).subspan(2)) == 1;
    const bool transpose = !is_pointwise && weight->shape[1].hint() >= kFewChannels;
    if (transpose) x = with_innermost(b, x, 1);
    return as_matmul(b, old, padded(b, x, *attributes), weight, transpose);
  });
}

}  // namespace wootz
