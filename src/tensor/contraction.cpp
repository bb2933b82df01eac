#include "tensor/contraction.h"

#include <algorithm>
#include <cctype>

#include "tensor/elementwise.h"
#include "tensor/matrices.h"

namespace wootz::ops {
namespace {

/// An axis of an einsum: a letter, or a negative number that counts from the end of the ellipsis.
using Labels = std::vector<int>;

struct Labelled {
  Tensor tensor;
  Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) != 0; }

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

int letter_count(std::string_view term) {
  return static_cast<int>(
      std::ranges::count_if(term, [](unsigned char c) { return std::isalpha(c) != 0; }));
}

Labels parse_labels(std::string_view term, int ellipsis_rank) {
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i).starts_with("...")) {
      labels = labels + axis_range(-ellipsis_rank, 0);
      i += 2;
    } else if (term[i] != ' ') {
      require(letter_count(term.substr(i, 1)) == 1, "the subscripts must be letters");
      labels.push_back(term[i]);
    }
  }
  return labels;
}

/// The view whose axes are `labels`. A label that `x` repeats gives a diagonal; one that it lacks,
/// an axis of size 1. Only axes of size 1 may be left out.
Tensor arrange(const Labelled& x, const Labels& labels) {
  Shape shape(labels.size(), 1);
  Index position(x.labels.size(), 0);
  for (int d = 0; d < x.tensor.rank(); ++d) {
    const auto target = static_cast<int>(std::ranges::find(labels, x.labels[d]) - labels.begin());
    if (target == std::ssize(labels)) continue;
    if (std::ranges::find(x.labels, x.labels[d]) == x.labels.begin() + d)
      shape[target] = x.tensor.size(d);
    check(x.tensor.graph(), equal(shape[target], x.tensor.size(d)),
          "a repeated subscript has two sizes");
    position[d] = Sym::variable(target, shape[target]);
  }
  return x.tensor.view(shape, position);
}

/// Takes the diagonals, and sums over the labels that are not `needed`.
Labelled keep_only(const Labelled& x, const Labels& needed) {
  Labels kept;
  Labels summed;
  for (const int label : x.labels) {
    Labels& group = has(needed, label) ? kept : summed;
    if (!has(group, label)) group.push_back(label);
  }
  const Tensor arranged = arrange(x, kept + summed);
  const Axes axes = axis_range(static_cast<int>(kept.size()), arranged.rank());
  const bool stays = axes.empty() || is_floating(arranged.dtype());
  return {(stays ? arranged : arranged.to(DType::Int64)).sum(axes).squeeze(axes), kept};
}

/// Drops the axes of size 1 that are not `needed`, so that the other side is summed by itself.
Labelled without_broadcasts(const Labelled& x, const Labels& needed) {
  Labels kept;
  Axes dropped;
  for (int d = 0; d < x.tensor.rank(); ++d) {
    if (x.tensor.size(d) == 1 && !has(needed, x.labels[d])) {
      dropped.push_back(d);
    } else {
      kept.push_back(x.labels[d]);
    }
  }
  return {x.tensor.squeeze(dropped), kept};
}

Labelled contract(Labelled a, Labelled b, const Labels& needed) {
  b = without_broadcasts(b, needed);
  a = keep_only(without_broadcasts(a, needed), needed + b.labels);
  b = keep_only(b, needed + a.labels);
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const int label : a.labels) {
    Labels& shared = has(needed, label) ? batch : inner;
    (has(b.labels, label) ? shared : rows).push_back(label);
  }
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](int label) { return !has(a.labels, label); });
  const Labels kept = batch + rows + columns;
  if (inner.empty()) return {arrange(a, kept) * arrange(b, kept), kept};

  const Labels all = kept + inner;
  const Shape sizes = broadcast_shapes({arrange(a, all), arrange(b, all)});
  const auto sizes_of = [&](const Labels& labels) {
    Shape shape;
    for (const int label : labels)
      shape.push_back(sizes[std::ranges::find(all, label) - all.begin()]);
    return shape;
  };
  const auto as_matrices = [&](const Labelled& x, const Labels& down, const Labels& across) {
    Shape shape = sizes_of(batch);
    shape.push_back(element_count(sizes_of(down)));
    shape.push_back(element_count(sizes_of(across)));
    const Labels order = batch + down + across;
    return arrange(x, order).broadcast_to(sizes_of(order)).reshape(shape);
  };
  return {
      matmul(as_matrices(a, rows, inner), as_matrices(b, inner, columns)).reshape(sizes_of(kept)),
      kept};
}

/// Without "->" the result has the ellipsis, then the letters that occur once, in order.
Labels implied_result(const Labels& all, int ellipsis_rank) {
  Labels result = all;
  std::erase_if(result, [&](int label) { return label < 0 || std::ranges::count(all, label) > 1; });
  std::ranges::sort(result);
  return axis_range(-ellipsis_rank, 0) + result;
}

}  // namespace

Tensor matmul(Tensor a, Tensor b) {
  require(a.rank() > 0 && b.rank() > 0, "both operands need at least one axis");
  require(a.dtype() == b.dtype(), "the operands must have one dtype");
  if (b.rank() == 1) return matmul(a, b.unsqueeze(1)).select(-1, 0);
  check(a.graph(), equal(a.size(-1), b.size(-2)), "the inner sizes {} and {} differ", a.size(-1),
        b.size(-2));
  if (a.rank() != 2 && b.rank() == 2) {
    // One tall product is faster than a batch of short ones.
    Shape shape = a.shape();
    shape.back() = b.size(1);
    const Sym rows = element_count(std::span(shape).first(shape.size() - 1));
    return matmul(a.reshape({rows, a.size(-1)}), b).reshape(shape);
  }
  if (a.rank() == 1) return matmul(a.unsqueeze(0), b).select(-2, 0);

  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const auto batched = [&](Tensor x, const Sym& rows, const Sym& columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return x.broadcast_to(shape);
  };
  a = batched(a, a.size(-2), b.size(-2));
  b = batched(b, b.size(-2), b.size(-1));
  const DType wide = is_floating(a.dtype())          ? a.dtype()
                     : size_in_bits(a.dtype()) == 64 ? DType::Int64
                                                     : DType::Int32;
  return a.wrap(a.graph().matmul(a.to(wide).value(), b.to(wide).value())).to(a.dtype());
}

Tensor linear(Tensor x, Tensor weight, MaybeTensor bias) {
  require(weight.rank() <= 2, "the weight must be a matrix or a vector");
  const Tensor product = matmul(x, weight.transpose(0, -1));
  return bias ? product + *bias : product;
}

Tensor einsum(std::string_view equation, const Tensors& operands) {
  const size_t arrow = equation.find("->");
  std::string_view terms = equation.substr(0, arrow);
  require(std::ranges::count(terms, ',') + 1 == std::ssize(operands),
          "the equation must have a term for each operand");
  std::vector<Labelled> inputs;
  Labels all;
  int ellipsis_rank = 0;
  for (const Tensor operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int unnamed = operand.rank() - letter_count(term);
    inputs.push_back({operand, parse_labels(term, unnamed)});
    require(std::ssize(inputs.back().labels) == operand.rank(), "'{}' does not fit rank {}", term,
            operand.rank());
    all = all + inputs.back().labels;
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
  }
  const Labels result = arrow == std::string_view::npos
                            ? implied_result(all, ellipsis_rank)
                            : parse_labels(equation.substr(arrow + 2), ellipsis_rank);
  Labelled product = inputs.front();
  for (size_t i = 1; i < inputs.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < inputs.size(); ++later)
      needed = needed + inputs[later].labels;
    product = contract(product, inputs[i], needed);
  }
  product = keep_only(product, result);
  require(product.labels.size() == result.size(),
          "the result's subscripts must be distinct ones of the operands");
  return arrange(product, result);
}

Tensor share_heads(Tensor x, const Sym& heads) {
  if (x.size(-3) == heads) return x;
  const Sym group = floor_div(heads, x.size(-3));
  check(x.graph(), equal(group * x.size(-3), heads),
        "the heads of the keys must divide those of the queries");
  Shape shape = x.shape();
  shape[x.axis(-3)] = heads;
  Index position = coordinates(shape);
  position[x.axis(-3)] = floor_div(position[x.axis(-3)], group);
  return x.view(shape, position);
}

}  // namespace wootz::ops
