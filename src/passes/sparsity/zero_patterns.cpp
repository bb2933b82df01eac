#include "passes/sparsity/zero_patterns.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <span>

#include "base/convert.h"
#include "graph/analysis.h"
#include "graph/sparse.h"
#include "os/interrupt.h"

namespace wootz {
namespace {

constexpr int kGroup = SemiStructured::kGroup;
/// With half of the blocks empty, this many probes miss them all once in 4,000 weights.
constexpr int kProbes = 12;
/// The most nodes to look through for one matrix.
constexpr int kMostNodes = 16;

/// A matrix whose elements are products of elements of weights.
class ConstantMatrix {
 public:
  static std::optional<ConstantMatrix> of(Value matrices) {
    ConstantMatrix matrix(matrices);
    // A quantised weight is smaller as it is than its nonzeros would be as floats.
    const auto is_whole = [&](const Factor& factor) {
      return size_in_bytes(factor.data.dtype()) > 1 &&
             factor.data.num_elements() / matrix.rows_ >= matrix.columns_;
    };
    if (!matrix.collect(matrices, coordinates(matrices->shape))) return std::nullopt;
    const auto whole = std::ranges::find_if(matrix.factors_, is_whole);
    if (whole == matrix.factors_.end()) return std::nullopt;
    matrix.lies_down_ = std::abs(whole->down) < std::abs(whole->across);
    return matrix;
  }

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

  bool is_zero(int64_t row, int64_t column) { return read(row, column, 1)[0] == 0; }

  /// In the order of memory.
  template <class Visit>
  void for_each_nonzero(const Visit& visit) {
    const int64_t length = lies_down_ ? rows_ : columns_;
    for (int64_t line = 0; line < (lies_down_ ? columns_ : rows_); ++line) {
      check_interrupt();
      const double* elements = lies_down_ ? read(0, line, length) : read(line, 0, length);
      for (int64_t i = 0; i < length; ++i) {
        if (elements[i] != 0) visit(lies_down_ ? i : line, lies_down_ ? line : i);
      }
    }
  }

  /// The pages of a mapped file would otherwise add up, until the weights are prepared.
  void release_pages() const {
    for (const Factor& factor : factors_) factor.data.release_pages();
  }

 private:
  struct Factor {
    Buffer data;
    int64_t start = 0;
    int64_t down = 0;
    int64_t across = 0;
  };

  explicit ConstantMatrix(Value matrices)
      : row_axis_(matrices->rank() - 2),
        rows_(matrices->shape[row_axis_].offset()),
        columns_(matrices->shape.back().offset()) {}

  /// Whether `x`, read at `position`, is a product of factors. They are added.
  bool collect(Value x, const Index& position) {
    if (++nodes_ > kMostNodes) return false;
    if (const auto* weight = x->as<prim::Weight>())
      return add_factor(weight->data, linearize(position, contiguous_strides(x->shape)));
    if (const auto* view = x->as<prim::View>())
      return collect(x->operands[0], evaluate_at(view->position, position));
    if (const auto* full = x->as<prim::Full>()) return std::isfinite(full->value.as_double());
    const bool keeps_zeros = x->is<prim::Cast>() || applies(x, ScalarOp::Mul);
    return keeps_zeros && is_floating(x->dtype) &&
           std::ranges::all_of(x->operands, [&](Value y) { return collect(y, position); });
  }

  bool add_factor(const Buffer& data, const Sym& offset) {
    if (size_in_bits(data.dtype()) < 8) return false;
    Factor factor{data, offset.offset()};
    for (const Term& term : offset.terms()) {
      const Atom& atom = *term.factors.front();
      if (term.factors.size() > 1 || atom.kind != Atom::Kind::Variable || atom.id < row_axis_)
        return false;
      (atom.id == row_axis_ ? factor.down : factor.across) = term.coefficient;
    }
    factors_.push_back(factor);
    return true;
  }

  /// `count` neighbours in the order of memory. They last until the next call.
  const double* read(int64_t row, int64_t column, int64_t count) {
    product_.resize(count);
    converted_.resize(count);
    for (const Factor& factor : factors_) {
      const int64_t size = size_in_bytes(factor.data.dtype());
      const int64_t step = lies_down_ ? factor.down : factor.across;
      const std::byte* source =
          factor.data.data() + (factor.start + row * factor.down + column * factor.across) * size;
      if (step != 1) {
        gathered_.resize(count * size);
        for (int64_t i = 0; i < count; ++i)
          std::memcpy(&gathered_[i * size], source + i * step * size, size);
        source = gathered_.data();
      }
      const bool is_first = &factor == &factors_.front();
      convert_elements(reinterpret_cast<std::byte*>((is_first ? product_ : converted_).data()),
                       DType::Float64, source, factor.data.dtype(), count);
      for (int64_t i = 0; i < count && !is_first; ++i) product_[i] *= converted_[i];
    }
    return product_.data();
  }

  int row_axis_;
  int64_t rows_;
  int64_t columns_;
  int nodes_ = 0;
  bool lies_down_ = false;
  std::vector<Factor> factors_;
  std::vector<std::byte> gathered_;
  std::vector<double> converted_;
  std::vector<double> product_;
};

/// Whether, in one of a few scattered pieces, the number of elements that are not zero `is_wanted`.
/// Counting stops at `enough`, since each element may lie on another page of a file.
bool some_piece(ConstantMatrix& matrix, int64_t height, int64_t width, int enough,
                bool (*is_wanted)(int)) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc*): the same weights give the same program
  const auto pick = [&](int64_t size, int64_t step) {
    return static_cast<int64_t>(random() % static_cast<uint64_t>(size / step)) * step;
  };
  for (int probe = 0; probe < kProbes; ++probe) {
    const int64_t row = pick(matrix.rows(), height);
    const int64_t column = pick(matrix.columns(), width);
    int count = 0;
    for (int64_t i = 0; i < height * width && count < enough; ++i)
      count += matrix.is_zero(row + i / width, column + i % width) ? 0 : 1;
    if (is_wanted(count)) return true;
  }
  return false;
}

}  // namespace

int64_t BlockMap::count() const { return std::ranges::count(is_used, 1); }

BlockMap BlockMap::coarser(int64_t higher, int64_t wider) const {
  BlockMap map{height * higher, width * wider, lines / wider, places / higher, {}};
  map.is_used.resize(map.lines * map.places);
  for (int64_t line = 0; line < lines; ++line) {
    const uint8_t* from = &is_used[line * places];
    uint8_t* to = &map.is_used[line / wider * map.places];
    for (int64_t place = 0; place < map.places; ++place) {
      for (int64_t i = 0; i < higher; ++i) to[place] |= from[place * higher + i];
    }
  }
  return map;
}

ZeroPattern find_zero_pattern(Value matrices, bool wants_semi_structured) {
  if (!is_static(std::span(matrices->shape).last(2)) || element_count(matrices->shape) == 0)
    return {};
  std::optional<ConstantMatrix> matrix = ConstantMatrix::of(matrices);
  if (!matrix) return {};
  const int64_t rows = matrix->rows();
  const int64_t columns = matrix->columns();
  const auto is_crowded = [](int count) { return count > 2; };
  const auto is_empty = [](int count) { return count == 0; };

  ZeroPattern pattern;
  std::vector<uint8_t> in_group;
  if (wants_semi_structured && rows % kGroup == 0 &&
      !some_piece(*matrix, kGroup, 1, 3, is_crowded)) {
    in_group.resize(rows / kGroup * columns);
  }
  if (columns % kNarrowestBlock == 0 && some_piece(*matrix, 1, kNarrowestBlock, 1, is_empty)) {
    const int64_t lines = columns / kNarrowestBlock;
    pattern.blocks = {1, kNarrowestBlock, lines, rows, std::vector<uint8_t>(lines * rows)};
  }
  if (pattern.blocks || !in_group.empty()) {
    matrix->for_each_nonzero([&](int64_t row, int64_t column) {
      if (pattern.blocks) pattern.blocks->is_used[column / kNarrowestBlock * rows + row] = 1;
      if (!in_group.empty()) ++in_group[(column * rows + row) / kGroup];
    });
    pattern.is_semi_structured = !in_group.empty() && std::ranges::none_of(in_group, is_crowded);
  }
  matrix->release_pages();
  return pattern;
}

}  // namespace wootz
