#include "codegen/source/index_text.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "codegen/source/scalar_text.h"

namespace wootz {
namespace {

using Kind = Atom::Kind;

/// Half of what fits, since a thread past the end of its work may be a little out of range.
constexpr double kLargestNarrow = 0x1p30;

double magnitude(Range range) {
  return std::max(
      {std::abs(static_cast<double>(range.min)), std::abs(static_cast<double>(range.max)), 1.0});
}

}  // namespace

IndexPrinter::IndexPrinter(const KernelCode& kernel) : may_narrow_(kernel.narrow_indices) {
  for (const Instruction& instruction : kernel.instructions) {
    instruction.index.for_each_leaf([&](const AtomPtr& leaf) {
      if (leaf->kind == Kind::Variable) is_wide_variable_[leaf->id] |= !is_narrow(Sym::of(leaf));
    });
  }
}

std::string_view IndexPrinter::type_of_variable(int id) const {
  const auto found = is_wide_variable_.find(id);
  return found != is_wide_variable_.end() && found->second ? "long" : "int";
}

/// No product or partial sum may overflow, or the compiler could not move constants into addresses.
bool IndexPrinter::is_narrow(const Sym& sym) const {
  double most = std::abs(static_cast<double>(sym.offset()));
  for (const Term& term : sym.terms()) {
    double product = std::abs(static_cast<double>(term.coefficient));
    for (const AtomPtr& factor : term.factors) product *= magnitude(factor->range);
    most += product;
  }
  return may_narrow_ && most <= kLargestNarrow;
}

std::string IndexPrinter::integer(const Sym& sym, int lane) const {
  return integer(sym, lane, is_narrow(sym));
}

std::string IndexPrinter::integer(const Sym& sym, int lane, bool narrow) const {
  const DType dtype = narrow ? DType::Int32 : DType::Int64;
  if (sym.is_constant()) return literal_text(sym.offset(), dtype);
  const std::string type = type_name(dtype);
  const auto factor = [&](const AtomPtr& each) {
    const bool has_type = each->kind == Kind::Variable && type_of_variable(each->id) == type;
    return (has_type ? "" : format("({})", type)) + atom(*each, lane);
  };
  std::string sum = join(sym.terms(), " + ", [&](const Term& term) {
    const std::string product = join(term.factors, " * ", factor);
    return term.coefficient == 1
               ? product
               : format("{} * {}", product, literal_text(term.coefficient, dtype));
  });
  if (sym.offset() != 0) sum += " + " + literal_text(sym.offset(), dtype);
  return format("({})", sum);
}

std::string IndexPrinter::atom(const Atom& atom, int lane) const {
  if (atom.kind == Kind::Symbol) return format("s{}", atom.id);
  if (atom.kind == Kind::Variable) {
    if (atom.id == kLaneVariable) return format("{}", lane);
    const std::vector<std::string>& lanes = variables_.at(atom.id);
    return lanes.size() == 1 ? lanes[0] : lanes.at(lane);
  }
  const bool narrow = is_narrow(atom.lhs) && is_narrow(atom.rhs);
  const std::string_view type = narrow ? "int" : "long";
  const std::string a = integer(atom.lhs, lane, narrow);
  std::string b = integer(atom.rhs, lane, narrow);
  switch (atom.kind) {
    case Kind::NonNegative: return format("({} >= 0)", a);
    case Kind::IsZero: return format("({} == 0)", a);
    case Kind::Min: return format("wz_min_{}({}, {})", type, a, b);
    case Kind::Max: return format("wz_max_{}({}, {})", type, a, b);
    default: break;
  }
  if (!atom.rhs.is_constant()) b = format("wz_divisor_{}({})", type, b);
  const bool is_quotient = atom.kind == Kind::FloorDiv;
  if (atom.lhs.bounds().min >= 0 && atom.rhs.bounds().min >= 0) {
    return format("((u{0}){1} {2} (u{0}){3})", type, a, is_quotient ? '/' : '%', b);
  }
  return format("wz_{}_{}({}, {})", is_quotient ? "floor_div" : "mod", type, a, b);
}

}  // namespace wootz
