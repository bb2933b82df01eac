#include "compiler/template_case.h"

#include <limits>

namespace wootz {

TemplateCase::TemplateCase(unsigned seed, const std::vector<int64_t>& sizes,
                           std::optional<DType> narrow)
    : CheckedGraph(seed, sizes),
      sizes_(sizes),
      narrow_(narrow),
      dtype_(pick(0, 5) == 0 && !narrow ? DType::Float64 : DType::Float32) {}

Value TemplateCase::operand(Shape shape) {
  const bool transposed = pick(0, 2) == 0;
  if (transposed) std::swap(shape[shape.size() - 2], shape.back());
  Value x = is_static(shape) && pick(0, 1) == 0 ? random_weight(reference().sizes_of(shape), dtype_)
                                                : random_input(shape, dtype_);
  return transposed ? transpose(x, x->rank() - 2, x->rank() - 1) : x;
}

Value TemplateCase::with_epilogue(Value x) {
  for (int steps = pick(0, 2) * pick(1, 4); steps > 0; --steps) {
    Shape shape = x->shape;
    for (Sym& size : shape) size = pick(0, 1) == 0 ? 1 : size;
    const ScalarOp op = std::array{ScalarOp::Add, ScalarOp::Max, ScalarOp::Sub}[pick(0, 2)];
    x = pointwise(op, {x, broadcast(operand(shape), x->shape)});
  }
  return x;
}

Value TemplateCase::factor(const Shape& shape) {
  Value x = operand(shape);
  if (!narrow_) return x;
  Value rounded = cast(cast(source_of(x), *narrow_), dtype_);
  return x->is<prim::View>() ? view(rounded, shape, x->as<prim::View>()->position) : rounded;
}

Value TemplateCase::random_matmul() {
  const Sym batch = size(0);
  const Sym depth = size(2);
  const Sym columns = size(3);
  Value right = factor({pick(0, 1) == 0 ? batch : 1, depth, columns});
  return matmul(factor({batch, size(1), depth}), broadcast(right, {batch, depth, columns}));
}

Value TemplateCase::random_convolution(bool depthwise) {
  prim::Convolution window{.groups = depthwise ? pick(2, 21) : pick(1, 2)};
  const int inputs = depthwise ? 1 : pick(1, 12);
  Shape image{size(0), window.groups * inputs};
  Shape filter{window.groups * (depthwise ? 1 : pick(1, 20)), inputs};
  for (int d = std::array{1, 2, 2, 2, 3}[pick(0, 4)]; d > 0; --d) {
    const int taps = pick(1, 3);
    window.stride.push_back(pick(1, 2));
    window.dilation.push_back(pick(1, 2));
    window.pad_before.push_back(pick(0, 2));
    window.pad_after.push_back(pick(0, 2));
    image.push_back(size(d) + (taps - 1) * window.dilation.back() + 1);
    filter.emplace_back(taps);
  }
  Value x = factor(image);
  // A convolution before it makes the input channels-last.
  if (pick(0, 1) == 0) {
    Shape mixing(image.size(), 1);
    mixing[0] = mixing[1] = image[1];
    const std::vector<int64_t> ones(image.size() - 2, 1);
    const std::vector<int64_t> zeros(image.size() - 2, 0);
    x = convolution(x, operand(mixing), {ones, ones, zeros, zeros});
  }
  return convolution(x, factor(filter), window);
}

Value TemplateCase::random_attention(bool one_query) {
  const Sym heads = size(0);
  const Sym queries = one_query ? 1 : size(1);
  const Sym keys = size(2);
  const Sym depth = size(3);
  Value bias = nullptr;
  if (pick(0, 1) == 0) {
    // Some scores, and with few keys some whole rows, are masked.
    Value noise = operand({1, pick(0, 1) == 0 ? queries : 1, keys});
    Value hidden = pointwise(ScalarOp::Less, {noise, full_like(noise, 0)});
    Value never = full_like(noise, -std::numeric_limits<double>::infinity());
    bias = broadcast(pointwise(ScalarOp::Select, {hidden, never, noise}), {heads, queries, keys});
  }
  return attention(factor({heads, queries, depth}), factor({heads, keys, depth}),
                   factor({heads, keys, size(4)}), bias, {0.25, pick(0, 1) == 0});
}

std::vector<int64_t> random_sizes(unsigned seed, const std::vector<int>& limits) {
  std::mt19937 random(seed);
  std::vector<int64_t> sizes;
  sizes.reserve(limits.size());
  for (const int limit : limits) {
    const int most = random() % 3 == 0 ? std::min(limit, 8) : limit;
    sizes.push_back(random() % 40 == 0 ? 0 : 1 + static_cast<int64_t>(random() % most));
  }
  return sizes;
}

}  // namespace wootz
