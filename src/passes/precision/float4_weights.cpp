#include "passes/precision/float4_weights.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <span>

#include "base/convert.h"
#include "base/small_float.h"
#include "graph/analysis.h"
#include "graph/packing.h"

namespace wootz {
namespace {

/// Enough for a table of both halves of each byte.
constexpr int64_t kLargestTable = 512;
/// The most nodes to look through for one matrix.
constexpr int kMostNodes = 2000;
/// Significant bits: all that a scale of unknown origin may have, and those of narrow types.
constexpr int kAnyBits = 53;
constexpr int kFloat4Bits = 2;
constexpr int kFloat8Bits = 4;
constexpr int kBFloat16Bits = 8;

/// Each element is one of the numbers, times a scale that is the same throughout its group.
struct Form {
  std::set<double> numbers{1};
  /// At most how many bits the scale adds to a number's, so 0 for a power of two. Nothing if there
  /// is no scale.
  std::optional<int> scale_bits;

  bool is_float4() const {
    return std::ranges::all_of(
        numbers, [](double x) { return kFloat4E2M1FN.decode(kFloat4E2M1FN.encode(x)) == x; });
  }
};
using MaybeForm = std::optional<Form>;

MaybeForm form_of_numbers(std::span<const double> numbers) {
  if (!std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); })) return std::nullopt;
  return Form{{numbers.begin(), numbers.end()}};
}

MaybeForm form_of_table(const Buffer& table) {
  if (table.num_elements() > kLargestTable) return std::nullopt;
  std::vector<double> numbers(table.num_elements());
  convert_elements(std::as_writable_bytes(std::span(numbers)).data(), DType::Float64, table.data(),
                   table.dtype(), table.num_elements());
  return form_of_numbers(numbers);
}

int scale_bits_of(Value scale) {
  while (scale->is<prim::View>() ||
         (scale->is<prim::Cast>() && is_floating(scale->dtype) && !is_float8(scale->dtype))) {
    scale = scale->operands[0];
  }
  if (is_float8(scale->dtype)) return scale->dtype == DType::Float8E8M0FNU ? 0 : kFloat8Bits;
  if (!applies(scale, ScalarOp::Exp2)) return kAnyBits;
  Value exponent = source_of(scale->operands[0]);
  return exponent->is<prim::Cast>() && is_integer(exponent->operands[0]->dtype) ? 0 : kAnyBits;
}

class Reader {
 public:
  /// Variable `member` of a position counts through a group.
  explicit Reader(int member) : member_(member) {}

  bool has_seen_a_table() const { return has_seen_a_table_; }

  /// The form of `x` at `position`, or anywhere if that is null.
  MaybeForm form_of(Value x, const Index* position) {
    if (++nodes_ > kMostNodes || !is_floating(x->dtype)) return std::nullopt;
    if (MaybeForm form = of_parts(x, position)) return form;
    if (position == nullptr || !is_uniform(x, *position)) return std::nullopt;
    return Form{.scale_bits = scale_bits_of(x)};
  }

 private:
  bool moves(const Sym& coordinate) const { return coordinate.uses_variable(member_); }

  bool is_uniform(Value x, const Index& position) {
    if (++nodes_ > kMostNodes) return false;
    if (std::ranges::none_of(position, [&](const Sym& at) { return moves(at); })) return true;
    if (const auto* view = x->as<prim::View>())
      return is_uniform(x->operands[0], evaluate_at(view->position, position));
    return x->is<prim::Full, prim::Pointwise, prim::Cast, prim::Bitcast>() &&
           std::ranges::all_of(x->operands, [&](Value y) { return is_uniform(y, position); });
  }

  MaybeForm of_parts(Value x, const Index* position) {
    const std::span<const Value> operands = x->operands;
    if (const auto* full = x->as<prim::Full>()) {
      const double number = full->value.as_double();
      MaybeForm form = form_of_numbers({&number, 1});
      return form && form->is_float4() ? form : std::nullopt;
    }
    if (const auto* weight = x->as<prim::Weight>())
      return position == nullptr ? form_of_table(weight->data) : std::nullopt;
    if (const auto* view = x->as<prim::View>()) {
      if (position == nullptr) return form_of(operands[0], nullptr);
      const Index inner = evaluate_at(view->position, *position);
      return form_of(operands[0], &inner);
    }
    if (x->is<prim::Gather>()) {
      MaybeForm form = form_of(operands[0], nullptr);
      if (!form || !form->is_float4()) return std::nullopt;
      has_seen_a_table_ = true;
      return form;
    }
    if (x->is<prim::Cast>()) return converted(x, form_of(operands[0], position));
    if (applies(x, ScalarOp::Mul))
      return product(form_of(operands[0], position), form_of(operands[1], position));
    if (applies(x, ScalarOp::Neg)) return product(form_of(operands[0], position), Form{{-1}});
    if (applies(x, ScalarOp::Select)) return any_of(operands.subspan(1), nullptr);
    if (const auto* scatter = x->as<prim::Scatter>(); scatter != nullptr && !scatter->combine)
      return any_of(operands.first(2), nullptr);
    if (const auto* concat = x->as<prim::Concat>()) return of_concatenation(x, *concat, position);
    return std::nullopt;
  }

  /// Parts may have scales if each group lies within one of them.
  MaybeForm of_concatenation(Value x, const prim::Concat& concat, const Index* position) {
    if (position == nullptr || moves((*position)[concat.axis])) return any_of(x->operands, nullptr);
    Index inner = *position;
    inner[concat.axis] = Sym::variable(next_variable_++, x->shape[concat.axis]);
    return any_of(x->operands, &inner);
  }

  MaybeForm any_of(std::span<const Value> choices, const Index* position) {
    Form all{.numbers = {}};
    for (Value choice : choices) {
      const MaybeForm form = form_of(choice, position);
      if (!form) return std::nullopt;
      all.numbers.insert(form->numbers.begin(), form->numbers.end());
      all.scale_bits = std::max(all.scale_bits, form->scale_bits);
    }
    return all;
  }

  static MaybeForm product(const MaybeForm& a, const MaybeForm& b) {
    if (!a || !b) return std::nullopt;
    Form form{.numbers = {}};
    for (const double x : a->numbers) {
      for (const double y : b->numbers) form.numbers.insert(x * y);
    }
    if (a->scale_bits || b->scale_bits)
      form.scale_bits = a->scale_bits.value_or(0) + b->scale_bits.value_or(0);
    return form.is_float4() ? MaybeForm(form) : std::nullopt;
  }

  /// A conversion to a half type must round nothing, or it would not be the model's own weight.
  static MaybeForm converted(Value cast, const MaybeForm& form) {
    if (!form || !form->is_float4() || is_float8(cast->dtype)) return std::nullopt;
    const bool is_exact = !form->scale_bits || (cast->dtype == DType::BFloat16 &&
                                                kFloat4Bits + *form->scale_bits <= kBFloat16Bits);
    return !is_half(cast->dtype) || is_exact ? form : std::nullopt;
  }

  int member_;
  int next_variable_ = member_ + 1;
  int nodes_ = 0;
  bool has_seen_a_table_ = false;
};

}  // namespace

bool is_scaled_float4(Value matrices) {
  const int member = matrices->rank();
  const int depth = member - 2;
  constexpr int kGroup = traits_of(prim::Packing::Float4s).depth;
  const std::optional<Sym> groups = divide_exactly(matrices->shape[depth], kGroup);
  if (!groups) return false;
  Index position = coordinates(matrices->shape);
  position[depth] = Sym::variable(depth, *groups) * kGroup + Sym::variable(member, kGroup);
  Reader reader(member);
  const MaybeForm form = reader.form_of(matrices, &position);
  return form && form->is_float4() && reader.has_seen_a_table();
}

}  // namespace wootz
