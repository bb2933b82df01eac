// Each template at awkward sizes, fixed and symbolic, with and without an epilogue.
#include <gtest/gtest.h>

#include <limits>
#include <set>

#include "compiler/checked_graph.h"
#include "compiler/seeds.h"
#include "passes/winograd.h"

namespace wootz {
namespace {

class Case : public CheckedGraph {
 public:
  Case(unsigned seed, const std::vector<int64_t>& sizes)
      : CheckedGraph(seed, sizes), sizes_(sizes) {}

  Sym size(int id) { return pick(0, 2) == 0 ? symbol(id) : sizes_[id]; }

  Value operand(Shape shape) {
    const bool transposed = pick(0, 2) == 0;
    if (transposed) std::swap(shape[shape.size() - 2], shape.back());
    Value x = is_static(shape) && pick(0, 1) == 0
                  ? random_weight(reference().sizes_of(shape), dtype_)
                  : random_input(shape, dtype_);
    return transposed ? transpose(x, x->rank() - 2, x->rank() - 1) : x;
  }

  Value with_epilogue(Value x) {
    for (int steps = pick(0, 2) * pick(1, 4); steps > 0; --steps) {
      Shape shape = x->shape;
      for (Sym& size : shape) size = pick(0, 1) == 0 ? 1 : size;
      const ScalarOp op = std::array{ScalarOp::Add, ScalarOp::Max, ScalarOp::Sub}[pick(0, 2)];
      x = pointwise(op, {x, broadcast(operand(shape), x->shape)});
    }
    return x;
  }

 private:
  std::vector<int64_t> sizes_;
  DType dtype_ = pick(0, 5) == 0 ? DType::Float64 : DType::Float32;
};

/// Each from 0 or 1 to its limit, favouring the small.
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

TEST(Templates, MatMul) {
  for_each_seed(45, [](unsigned seed, CompileOptions options) {
    options.target.l2_bytes = 32 << 10;  // so that small matrices are blocked and prefetched too
    Case g(seed, random_sizes(seed, seed % 4 == 0 ? std::vector{2, 20, 900, 50}
                                                  : std::vector{3, 250, 30, 70}));
    const Sym batch = g.size(0);
    const Sym depth = g.size(2);
    const Sym columns = g.size(3);
    Value right = g.operand({g.pick(0, 1) == 0 ? batch : 1, depth, columns});
    Value product =
        g.matmul(g.operand({batch, g.size(1), depth}), g.broadcast(right, {batch, depth, columns}));
    g.expect_results({g.with_epilogue(product)}, options);
  });
}

TEST(Templates, Convolution) {
  for_each_seed(45, [](unsigned seed, const CompileOptions& options) {
    Case g(seed, random_sizes(seed, {2, 20, 6, 2}));
    const bool depthwise = g.pick(0, 2) == 0;
    prim::Convolution window{.groups = depthwise ? g.pick(2, 21) : g.pick(1, 2)};
    const int inputs = depthwise ? 1 : g.pick(1, 12);
    Shape image{g.size(0), window.groups * inputs};
    Shape filter{window.groups * (depthwise ? 1 : g.pick(1, 20)), inputs};
    for (int d = std::array{1, 2, 2, 2, 3}[g.pick(0, 4)]; d > 0; --d) {
      const int taps = g.pick(1, 3);
      window.stride.push_back(g.pick(1, 2));
      window.dilation.push_back(g.pick(1, 2));
      window.pad_before.push_back(g.pick(0, 2));
      window.pad_after.push_back(g.pick(0, 2));
      image.push_back(g.size(d) + (taps - 1) * window.dilation.back() + 1);
      filter.emplace_back(taps);
    }
    Value x = g.operand(image);
    // A convolution before it makes the input channels-last.
    if (g.pick(0, 1) == 0) {
      Shape mixing(image.size(), 1);
      mixing[0] = mixing[1] = image[1];
      const std::vector<int64_t> ones(image.size() - 2, 1);
      const std::vector<int64_t> zeros(image.size() - 2, 0);
      x = g.convolution(x, g.operand(mixing), {ones, ones, zeros, zeros});
    }
    g.expect_results({g.with_epilogue(g.convolution(x, g.operand(filter), window))}, options);
  });
}

TEST(Templates, Winograd) {
  std::set<int> tiles;
  for_each_seed(6, [&](unsigned seed, const CompileOptions& options) {
    CheckedGraph g(seed, {1 + seed % 2, 3 + seed});
    const int64_t margin = g.pick(0, 1);
    const int64_t side = (seed % 2 == 0 ? 6 : 8) + 2 - 2 * margin;
    Value x = g.random_input(
        {g.symbol(0), g.pick(80, 90), seed < 4 ? side : g.symbol(1), side - seed % 2});
    Value weight = g.random_weight({g.pick(80, 90), x->shape[1].offset(), 3, 3});
    Value y = g.convolution(x, weight, {{1, 1}, {1, 1}, {margin, margin}, {margin, margin}});
    y = g.pointwise(ScalarOp::Max, {y, g.random_input(y->shape)});

    g.graph().outputs = {{"y", y}};
    const Graph rewritten = winograd(g.graph());
    for (const auto& node : rewritten.nodes) {
      if (const auto* output = node->as<prim::WinogradOutput>()) tiles.insert(output->tile);
    }
    g.graph().outputs.clear();
    // The sums are about 110 in size, so this is a relative error of 2e-5.
    g.expect_results({y}, options, 2e-3);
  });
  EXPECT_EQ(tiles, (std::set{2, 4}));
}

TEST(Templates, Attention) {
  for_each_seed(36, [](unsigned seed, const CompileOptions& options) {
    Case g(seed, random_sizes(seed, seed % 2 == 0 ? std::vector{2, 150, 20, 9, 9}
                                                  : std::vector{2, 20, 200, 12, 20}));
    const Sym heads = g.size(0);
    const Sym queries = seed < 24 ? g.size(1) : 1;
    const Sym keys = g.size(2);
    const Sym depth = g.size(3);
    Value bias = nullptr;
    if (g.pick(0, 1) == 0) {
      // Some scores, and with few keys some whole rows, are masked.
      Value noise = g.operand({1, g.pick(0, 1) == 0 ? queries : 1, keys});
      Value hidden = g.pointwise(ScalarOp::Less, {noise, g.full_like(noise, 0)});
      Value never = g.full_like(noise, -std::numeric_limits<double>::infinity());
      bias = g.broadcast(g.pointwise(ScalarOp::Select, {hidden, never, noise}),
                         {heads, queries, keys});
    }
    Value result =
        g.attention(g.operand({heads, queries, depth}), g.operand({heads, keys, depth}),
                    g.operand({heads, keys, g.size(4)}), bias, {0.25, g.pick(0, 1) == 0});
    g.expect_results({g.with_epilogue(result)}, options, 1e-5);
  });
}

}  // namespace
}  // namespace wootz
