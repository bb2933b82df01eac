#include "passes/precision/pack_tables.h"

#include "graph/analysis.h"
#include "graph/rewrite.h"
#include "graph/views.h"
#include "passes/pack_operands.h"
#include "passes/precision/encodings.h"

namespace wootz {
namespace {

using namespace encodings;  // NOLINT(google-build-using-namespace): the pass is written in them

/// One lookup, in tables that are given as a head takes them: a column for each entry.
class Lookup {
 public:
  Lookup(GraphBuilder& b, Value old, const Values& operands)
      : b_(b), old_(old), table_(b, operands[0]), indices_(operands[1]) {}

  Value in_bytes(bool is_tied, bool has_small_pairs) const {
    const auto [mean, spread, rest] = standardize(table_.widened().transpose(0, 1));
    const Quantized columns = encodings::in_bytes(rest, has_small_pairs);
    Value words = in_words(columns.codes).value();
    words = is_tied ? in_panels(b_, words) : with_innermost(b_, words, 0);
    const Tensor deviations = from_words(words, 8).to(DType::Float32) * from(columns.scale);
    return (deviations * from(spread) + from(mean)).to(old_->dtype).value();
  }

  Value as_typed() const {
    if (table_.dtype() == DType::BFloat16) {
      const Tensor bits = from_words(in_panels(b_, in_words(table_.transpose(0, 1)).value()), 16);
      return b_.bitcast(bits.to(DType::Int16).value(), DType::BFloat16);
    }
    Value narrow = before_widening(b_, table_.value());
    Value columns = b_.transpose(narrow != nullptr ? narrow : table_.value(), 0, 1);
    return from({b_, in_panels(b_, columns)}).to(old_->dtype).value();
  }

 private:
  Tensor from(Tensor columns) const {
    Value rows = columns.transpose(0, 1).broadcast_to(table_.shape()).value();
    return columns.wrap(b_.add(old_->primitive, {rows, indices_}, columns.dtype(), old_->shape));
  }

  /// The signed fields of that many bits, as int32.
  Tensor from_words(Value words, int bits) const {
    const int in_word = 32 / bits;
    const Shape shape{table_.size(1), table_.size(0)};
    const Index at = coordinates(shape);
    const Tensor word = from({b_, b_.view(words, shape, {floor_div(at[0], in_word), at[1]})});
    const Sym& feature = std::get<prim::Gather>(old_->primitive).addressing.position[1];
    const Tensor to_top =
        Tensor(b_, b_.iota(old_->shape, 32 - bits - bits * mod(feature, in_word))).to(DType::Int32);
    return apply(ScalarOp::ShiftRight, apply(ScalarOp::ShiftLeft, word, to_top), 32 - bits);
  }

  GraphBuilder& b_;
  Value old_;
  Tensor table_;
  Value indices_;
};

}  // namespace

bool is_vocabulary(Value table) {
  constexpr int64_t kFewestRows = 4096;
  constexpr int64_t kFewestColumns = 192;
  return table->shape[0].offset() >= kFewestRows && table->shape[1].offset() >= kFewestColumns;
}

Graph pack_tables(const Graph& graph, const Precision& precision, ModelWeights& weights) {
  const std::vector<bool> constant = find_constants(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (!looks_up_rows(old) || constant[old->id] || element_count(old->shape) == 0) return nullptr;
    Value table = old->operands[0];
    const prim::Weight* weight = weight_behind(table);
    if (!constant[table->id] || weight == nullptr || element_count(table->shape) == 0 ||
        size_in_bits(weight->data.dtype()) <= 8) {
      return nullptr;
    }
    const bool is_tied = weights.is_tied(table);
    const Lookup lookup(b, old, operands);
    if (precision.weights != Precision::Weights::AsTyped) {
      const bool in_integers = is_tied && precision.arithmetic == Precision::Arithmetic::Int8;
      return is_vocabulary(table) || is_tied ? lookup.in_bytes(is_tied, in_integers) : nullptr;
    }
    const bool head_is_rounded =
        precision.arithmetic != Precision::Arithmetic::AsTyped && table->dtype != DType::BFloat16;
    return is_tied && !head_is_rounded ? lookup.as_typed() : nullptr;
  });
}

}  // namespace wootz
