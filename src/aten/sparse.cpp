#include "aten/sparse.h"

#include <algorithm>

#include "graph/panels.h"
#include "graph/sparse.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/elementwise.h"

namespace wootz::ops {
namespace {

/// The least that is worth a vector, along the columns of a product or along its depth.
constexpr int64_t kFewestLanes = 4;
/// Fewer columns than this do not fill a vector.
constexpr int64_t kFewColumns = 8;
/// From this many rows or columns on, a dense factor repays a pass that decodes the sparse one.
constexpr int64_t kWorthDecoding = 32;

Shape batch_of(Tensor x, int own_axes) {
  require(x.rank() >= own_axes, "an operand has too few axes");
  return {x.shape().begin(), x.shape().end() - own_axes};
}

Tensor extended(Tensor x, int own_axes, Shape batch) {
  batch.insert(batch.end(), x.shape().end() - own_axes, x.shape().end());
  return x.broadcast_to(batch);
}

Tensor stored(Tensor x) { return x.wrap(x.graph().materialize(x.value())); }

Tensor stored_by_columns(Tensor x) { return stored(x.transpose(-2, -1)).transpose(-2, -1); }

Tensor stored_in_panels(Tensor x, int64_t width) {
  Value panels = cut_into_panels(x.graph(), x.value(), width);
  return x.wrap(join_panels(x.graph(), panels, x.size(-2), x.size(-1)));
}

/// The arrays of a BSR or CSR tensor.
struct Blocks {
  Tensor starts;
  Tensor places;
  Tensor values;

  Sym lines() const { return starts.size(-1) - 1; }
  Sym height() const { return values.size(-2); }
  Sym width() const { return values.size(-1); }
  BlockPattern pattern(const Shape& batch) const {
    return {extended(starts, 1, batch).value(), extended(places, 1, batch).value()};
  }
};

/// The template reads any layout, and runs its vectors along the one that is chosen here.
Tensor laid_out_for(const Blocks& left, Tensor dense) {
  const int64_t columns = dense.size(-1).hint();
  if (columns < (left.width().hint() >= kFewestLanes ? kFewColumns : kFewestLanes))
    return stored_by_columns(dense);
  const bool is_reread = left.height().hint() > 1 && columns > kPanelWidth &&
                         (left.places.size(-1) * left.width()).hint() >= dense.size(-2).hint();
  if (is_reread) return stored_in_panels(dense, kPanelWidth);
  return dense.value()->is<prim::Input>() ? dense : stored(dense);
}

Tensor times_dense(const Blocks& left, Tensor dense) {
  require(divide_exactly(dense.size(-2), left.width()).has_value(), "the blocks do not fit");
  const Shape batch = broadcast_shapes(batch_of(left.values, 3), batch_of(dense, 2));
  const Tensor values =
      dense.size(-1).hint() >= kWorthDecoding ? left.values.widened() : left.values;
  return dense.wrap(
      blocks_times_dense(dense.graph(), left.pattern(batch), extended(values, 3, batch).value(),
                         extended(laid_out_for(left, dense.widened()), 2, batch).value()));
}

Tensor sample_product(const Blocks& at, Tensor left, Tensor right, const Shape& batch) {
  require(left.size(-2) == at.lines() * at.height() && left.size(-1) == right.size(-2) &&
              divide_exactly(right.size(-1), at.width()),
          "the blocks do not fit");
  const int64_t width = at.width().hint();
  right = width < kFewestLanes ? stored_by_columns(right.widened())
                               : stored_in_panels(right.widened(), width);
  return left.wrap(blocks_of_product(left.graph(), at.pattern(batch),
                                     extended(left.widened(), 2, batch).value(),
                                     extended(right, 2, batch).value(), at.height(), at.width()));
}

/// As in `addmm`, a `beta` of zero hides even a NaN.
Tensor scale_and_add(Tensor product, MaybeTensor addend, double beta, double alpha) {
  if (alpha != 1) product = product * alpha;
  if (!addend || beta == 0) return product;
  return product + (beta == 1 ? addend->widened() : addend->widened() * beta);
}

/// `multiply` takes matrices of rows and gives rows. `x` may be a vector, and one `weight` takes
/// all the matrices of `x` as one.
Tensor for_rows(Tensor x, Tensor weight, const std::function<Tensor(Tensor)>& multiply) {
  if (x.rank() == 1) return multiply(x.unsqueeze(0)).select(-2, 0);
  if (!batch_of(weight, 3).empty()) return multiply(x);
  return multiply(x.flatten(0, -2)).unflatten(0, batch_of(x, 1));
}

/// The same for columns.
Tensor for_columns(Tensor x, const std::function<Tensor(Tensor)>& multiply) {
  return x.rank() == 1 ? multiply(x.unsqueeze(1)).select(-1, 0) : multiply(x);
}

std::function<Tensor(Tensor)> transposed(const std::function<Tensor(Tensor)>& multiply) {
  return [multiply](Tensor x) { return multiply(x.transpose(-2, -1)).transpose(-2, -1); };
}

Tensor block_product(Tensor starts, Tensor places, Tensor values, Tensor x, bool is_linear,
                     MaybeTensor addend, double beta, double alpha) {
  const auto multiply = [&](Tensor dense) { return times_dense({starts, places, values}, dense); };
  const Tensor product =
      is_linear ? for_rows(x, values, transposed(multiply)) : for_columns(x, multiply);
  return scale_and_add(product, addend, beta, alpha).to(x.dtype());
}

Tensor semi_structured_product(Tensor elements, Tensor positions, const Sym& rows, Tensor x,
                               bool is_linear, MaybeTensor addend, double beta, double alpha) {
  GraphBuilder& graph = x.graph();
  const SemiStructured weight{elements.value(), positions.value()};
  const auto multiply = [&](Tensor dense) {
    const Sym depth = dense.size(-1);
    require(ceil_div(depth, SemiStructured::kDepthOfWord) == positions.size(-2) &&
                ceil_div(rows, SemiStructured::kPanelWidth) == positions.size(-3),
            "the panels do not fit");
    if (dense.size(-2).hint() >= kWorthDecoding) {
      Value expanded = join_panels(graph, expand_semi_structured(graph, weight), depth, rows);
      return matmul(dense.widened(), x.wrap(expanded).widened());
    }
    const Shape batch = broadcast_shapes(batch_of(elements, 3), batch_of(dense, 2));
    return x.wrap(dense_times_semi_structured(graph, extended(dense.widened(), 2, batch).value(),
                                              weight, rows));
  };
  const Tensor product =
      is_linear ? for_rows(x, elements, multiply) : for_columns(x, transposed(multiply));
  return scale_and_add(product, addend, beta, alpha).to(x.dtype());
}

Tensors compress(Tensor weight) {
  const auto [elements, positions] =
      compress_semi_structured(weight.graph(), weight.transpose(-2, -1).value());
  return {weight.wrap(elements), weight.wrap(positions)};
}

Tensor expand(Tensor elements, Tensor positions, const Sym& rows, const Sym& columns) {
  GraphBuilder& graph = elements.graph();
  Value panels = expand_semi_structured(graph, {elements.value(), positions.value()});
  return elements.wrap(join_panels(graph, graph.materialize(panels), columns, rows))
      .transpose(-2, -1);
}

/// A number for each block, ready to broadcast over the block.
Tensor for_each_block(Tensor numbers) { return numbers.unsqueeze(-1).unsqueeze(-1); }

/// `owners` has the line of each block, and `lines` for padding.
Tensor without_padding(Tensor values, Tensor owners, const Sym& lines) {
  return where(for_each_block(owners) < owners.number(lines), values, 0);
}

/// A softmax along the rows of blocks, but for its last division.
struct Exponentials {
  /// With `may_be_hidden`, a row of nothing but minus infinity gives zeros and not NaN.
  Exponentials(Tensor scores, Tensor owners, const Sym& lines, bool may_be_hidden) {
    Shape of_blocks = scores.shape();
    of_blocks.back() = 1;
    Shape of_lines = of_blocks;
    of_lines.end()[-3] = lines + 1;
    const Tensor lowest = full(scores.graph(), scores.dtype(), of_lines, -kInfinity);
    own_line = {of_blocks,
                {for_each_block(owners.to(DType::Int64)).broadcast_to(of_blocks)},
                {coordinates(of_blocks), {scores.axis(-3)}}};
    const Axes across = scores.size(-1) == 1 ? Axes() : Axes{scores.axis(-1)};

    Tensor peaks = own_line.write(lowest, scores.reduce(ReduceOp::Max, across), ScalarOp::Max);
    if (may_be_hidden) peaks = where(peaks == -kInfinity, 0, peaks);
    values = exp(scores - own_line.read(peaks));
    // A row's blocks are added one after another, which float32 would not bear in a long row.
    totals = own_line
                 .write(full(scores.graph(), DType::Float64, of_lines, 0), values.sum(across),
                        ScalarOp::Add)
                 .to(scores.dtype());
  }

  Selection own_line;
  Tensor values;
  /// [batch..., lines + 1, height, 1]
  Tensor totals;
};

Tensor softmax(Tensor values, Tensor owners, const Sym& lines, bool down_columns) {
  const auto turned = [&](Tensor x) { return down_columns ? x.transpose(-2, -1) : x; };
  const Exponentials weights(turned(values).widened(), owners, lines, false);
  const Tensor shares = weights.values / weights.own_line.read(weights.totals);
  return turned(without_padding(shares, owners, lines)).to(values.dtype());
}

Tensor sampled_addmm(Tensor starts, Tensor places, Tensor values, Tensor owners, Tensor left,
                     Tensor right, const Shape& batch, double beta, double alpha) {
  const Blocks input{starts, places, values};
  const Tensor sum = scale_and_add(sample_product(input, left, right, batch), values, beta, alpha);
  return without_padding(sum, owners, input.lines()).to(values.dtype());
}

Tensor attention(Tensor starts, Tensor places, Tensor values, Tensor owners, Tensor query,
                 Tensor key, Tensor value, const Shape& batch, bool is_causal, double scale) {
  GraphBuilder& graph = query.graph();
  const Blocks mask{starts, places, values};
  Tensor is_seen = truth(values);
  if (is_causal) {
    const auto firsts = [](Tensor numbers, const Sym& size) {
      return for_each_block(numbers.to(DType::Int64)) * numbers.number(size);
    };
    is_seen = is_seen & (firsts(places, mask.width()) + arange(graph, mask.width()) <=
                         firsts(owners, mask.height()) + arange(graph, mask.height()).unsqueeze(1));
  }
  const Tensor scores = sample_product(mask, query, key.transpose(-2, -1), batch) * scale;
  const Exponentials weights(where(is_seen, scores, -kInfinity), owners, mask.lines(), true);
  const Tensor totals = weights.totals.slice(-3, 0, mask.lines()).flatten(-3, -2);
  const Tensor sums = times_dense({starts, places, weights.values}, value);
  return (sums * where(totals == 0, 0, 1 / totals)).to(query.dtype());
}

std::deque<Operator> declare_operators() {
  std::deque<Operator> operators;
  Family ops("sparse", operators);
  constexpr auto kBlocks = "Tensor starts, Tensor places, Tensor values";
  constexpr auto kPanels = "Tensor elements, Tensor positions, int rows";
  constexpr auto kProduct = "Tensor dense, bool is_linear, Tensor? addend, float beta, float alpha";
  ops.add(format("sparse::mm({}, {}) -> Tensor", kBlocks, kProduct), block_product);
  ops.add(format("sparse::semi_structured_mm({}, {}) -> Tensor", kPanels, kProduct),
          semi_structured_product);
  ops.add("sparse::compress(Tensor weight) -> (Tensor, Tensor)", compress);
  ops.add(format("sparse::expand({}, int columns) -> Tensor", kPanels), expand);
  ops.add("sparse::softmax(Tensor values, Tensor owners, int lines, bool down_columns) -> Tensor",
          softmax);
  ops.add(format("sparse::sampled_addmm({}, Tensor owners, Tensor left, Tensor right, int[] batch, "
                 "float beta, float alpha) -> Tensor",
                 kBlocks),
          sampled_addmm);
  ops.add(format("sparse::attention({}, Tensor owners, Tensor query, Tensor key, Tensor value, "
                 "int[] batch, bool is_causal, float scale) -> Tensor",
                 kBlocks),
          attention);
  return operators;
}

}  // namespace

const Operator& sparse_operator(std::string_view name) {
  static const std::deque<Operator> kOperators = declare_operators();
  const auto found =
      std::ranges::find_if(kOperators, [&](const Operator& op) { return op.schema.name == name; });
  WOOTZ_ASSERT(found != kOperators.end());
  return *found;
}

}  // namespace wootz::ops
