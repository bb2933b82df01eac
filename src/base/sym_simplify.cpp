// Division, remainder, extrema and comparisons of Syms, simplified by what the ranges prove.
// A divisor that cannot be negative is taken to be positive: dividing by zero has no value to keep.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/sym.h"

namespace wootz {
namespace {

using Kind = Atom::Kind;

Sym sum_of(const Term& term) { return Sym::polynomial(0, {term}); }

bool same_atom(const AtomPtr& a, const AtomPtr& b) {
  return a == b || (a->hash == b->hash && a->kind == b->kind && a->id == b->id &&
                    a->lhs == b->lhs && a->rhs == b->rhs);
}

/// The product of a coefficient and sorted factors, of which there may be none.
Sym monomial(const Term& term) { return term.factors.empty() ? term.coefficient : sum_of(term); }

Sym without_factor(Term term, size_t position) {
  term.factors.erase(term.factors.begin() + static_cast<ptrdiff_t>(position));
  return monomial(term);
}

/// The divisor's term of highest degree, which steers polynomial division.
Term leading_term(const Sym& divisor) {
  if (divisor.is_constant()) return {divisor.offset(), {}};
  return *std::ranges::max_element(divisor.terms(), {},
                                   [](const Term& term) { return term.factors.size(); });
}

std::optional<Sym> divide_term(Term term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomPtr& factor : divisor.factors) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const AtomPtr& atom) { return same_atom(atom, factor); });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return monomial(term);
}

bool has_terms_of(const Sym& sum, const Sym& part) {
  return std::ranges::all_of(part.terms(), [&](const Term& wanted) {
    return std::ranges::any_of(sum.terms(), [&](const Term& term) {
      return term.coefficient == wanted.coefficient &&
             std::ranges::equal(term.factors, wanted.factors, same_atom);
    });
  });
}

struct Division {
  Sym quotient;
  Sym rest;
};

/// `a` as `quotient * divisor + rest`, moving out every part that is plainly a multiple.
Division split_multiples(const Sym& a, const Sym& divisor) {
  const Term leading = leading_term(divisor);
  Division result{0, a};
  for (const Term& term : a.terms()) {
    const std::optional<Sym> part = divide_term(term, leading);
    if (!part) continue;
    const Sym multiple = *part * divisor;
    if (!has_terms_of(result.rest, multiple)) continue;
    result = {result.quotient + *part, result.rest - multiple};
  }
  if (divisor.is_constant()) {
    const Sym whole = Atom::operation(Kind::FloorDiv, a.offset(), divisor, {});
    result = {result.quotient + whole, result.rest - whole * divisor};
  }
  return result;
}

/// A bound on `sum` in terms of symbols alone, from the extents of its variables.
std::optional<Sym> symbolic_bound(const Sym& sum, bool upper);

std::optional<Sym> symbolic_bound(const AtomPtr& atom, bool upper) {
  if (!atom->has_variables) return Sym::of(atom);
  if (!upper) return Sym(atom->range.min);
  if (atom->kind == Kind::Variable || atom->kind == Kind::Mod) {
    const auto limit = symbolic_bound(atom->kind == Kind::Mod ? atom->rhs : atom->lhs, true);
    return limit ? std::optional(*limit - 1) : std::nullopt;
  }
  if (atom->kind == Kind::FloorDiv && !atom->rhs.has_variables() && atom->rhs.bounds().min >= 0) {
    const auto limit = symbolic_bound(atom->lhs, true);
    return limit ? std::optional(floor_div(*limit, atom->rhs)) : std::nullopt;
  }
  if (atom->kind == Kind::Min && !(atom->lhs.has_variables() && atom->rhs.has_variables())) {
    return atom->lhs.has_variables() ? atom->rhs : atom->lhs;
  }
  return atom->range.max == INT64_MAX ? std::nullopt : std::optional(Sym(atom->range.max));
}

std::optional<Sym> symbolic_bound(const Sym& sum, bool upper) {
  Sym bound = sum.offset();
  for (const Term& term : sum.terms()) {
    Sym product = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      if (atom->range.min < 0 && (atom->has_variables || term.factors.size() > 1)) {
        return std::nullopt;
      }
      const std::optional<Sym> factor = symbolic_bound(atom, upper == (term.coefficient > 0));
      if (!factor) return std::nullopt;
      product = product * *factor;
    }
    bound = bound + product;
  }
  return bound;
}

/// Whether `a <= b` follows from one side of an extremum, as `min(x, y) <= x` does.
bool follows_from_extremum(const Sym& difference) {
  for (const Term& term : difference.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() != 1 || atom.kind != (term.coefficient > 0 ? Kind::Max : Kind::Min)) {
      continue;
    }
    const Sym others = difference - sum_of(term);
    if ((others + atom.lhs * term.coefficient).bounds().min >= 0 ||
        (others + atom.rhs * term.coefficient).bounds().min >= 0) {
      return true;
    }
  }
  return false;
}

bool lies_below(const Sym& a, const Sym& limit) {
  return provably_less_equal(0, a) && provably_less_equal(a + 1, limit);
}

struct Digits {
  Sym base;
  Sym high;
  Sym low;
  Sym divisor;  // what is left of the divisor once `base` is taken out
};

/// Writes `a` as `high * base + low`, where `base` divides `divisor` and `low` is below `base`.
std::optional<Digits> split_digits(const Sym& a, const Sym& divisor) {
  const Term leading = leading_term(divisor);
  for (const Term& term : a.terms()) {
    Term common{std::gcd(term.coefficient, leading.coefficient), {}};
    for (const AtomPtr& atom : term.factors) {
      if (std::ranges::any_of(leading.factors,
                              [&](const AtomPtr& factor) { return same_atom(atom, factor); })) {
        common.factors.push_back(atom);
      }
    }
    const Sym base = monomial(common);
    if (base == 1 || base == divisor || base.bounds().min < 0) continue;
    const std::optional<Sym> remaining = divide_exactly(divisor, base);
    if (!remaining) continue;
    const auto [high, low] = split_multiples(a, base);
    if (lies_below(low, base)) return Digits{base, high, low, *remaining};
  }
  return std::nullopt;
}

Range quotient_range(Range a, Range divisor) {
  if (divisor.min < 0 || divisor.max < 1) return {};
  const int64_t least = std::max<int64_t>(divisor.min, 1);
  const auto divide = [](int64_t x, int64_t by) { return floor_div(x, by).offset(); };
  return {a.min == INT64_MIN ? a.min : divide(a.min, a.min < 0 ? least : divisor.max),
          a.max == INT64_MAX ? a.max : divide(a.max, a.max < 0 ? divisor.max : least)};
}

/// One step of `recombine`, for the remainder that is factor `position` of `term`.
std::optional<Sym> join_remainder(const Sym& sum, const Term& term, size_t position) {
  const Atom& remainder = *term.factors[position];
  const Sym scale = without_factor(term, position);
  const Sym quotient = floor_div(remainder.lhs, remainder.rhs);
  const auto replace = [&](const Sym& high, const Sym& whole) -> std::optional<Sym> {
    const Sym pair = scale * (remainder.rhs * high + Sym::of(term.factors[position]));
    if (high.is_constant() || !has_terms_of(sum, pair)) return std::nullopt;
    return sum - pair + scale * whole;
  };
  if (auto joined = replace(quotient, remainder.lhs)) return joined;
  for (const Term& other : sum.terms()) {
    for (const AtomPtr& atom : other.factors) {
      if (atom->kind != Kind::Mod || atom->lhs != quotient || atom->rhs.bounds().min < 0) continue;
      if (auto joined = replace(Sym::of(atom), mod(remainder.lhs, remainder.rhs * atom->rhs))) {
        return joined;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool provably_less_equal(const Sym& a, const Sym& b) {
  if (a.bounds().max <= b.bounds().min) return true;
  if (a.is_constant() && b.is_constant()) return false;
  try {
    const Sym difference = b - a;
    if (difference.bounds().min >= 0 || follows_from_extremum(difference)) return true;
    if (!difference.has_variables()) return false;
    const std::optional<Sym> least = symbolic_bound(difference, false);
    return least && (least->bounds().min >= 0 || follows_from_extremum(*least));
  } catch (const Error&) {
    return false;  // A bound that overflows proves nothing.
  }
}

std::optional<Sym> divide_exactly(const Sym& a, const Sym& divisor) {
  if (divisor == 0) return std::nullopt;
  if (divisor == -1) return -a;
  auto [quotient, rest] = split_multiples(a, divisor);
  return rest == 0 ? std::optional(std::move(quotient)) : std::nullopt;
}

Sym floor_div(const Sym& a, const Sym& divisor) {
  if (divisor == 1) return a;
  if (divisor == 0) fail(ErrorKind::ZeroDivision, "a size is divided by zero");
  if (a.is_constant() && divisor.is_constant()) {
    return Atom::operation(Kind::FloorDiv, a, divisor, {});
  }
  if (divisor.bounds().max < 0) return floor_div(-a, -divisor);
  if (divisor.bounds().min < 0) return Atom::operation(Kind::FloorDiv, a, divisor, {});

  const auto [quotient, rest] = split_multiples(a, divisor);
  if (rest == 0 || lies_below(rest, divisor)) return quotient;
  if (rest == -1) return quotient - 1;
  if (const auto digits = split_digits(rest, divisor)) {
    return quotient + floor_div(digits->high, digits->divisor);
  }
  const Sym varying = rest - rest.offset();
  if (const Atom* inner = varying.as_atom(); inner != nullptr && inner->rhs.bounds().min >= 0) {
    if (inner->kind == Kind::FloorDiv) {
      return quotient + floor_div(inner->lhs + inner->rhs * rest.offset(), inner->rhs * divisor);
    }
    if (inner->kind == Kind::Mod && rest.offset() == 0) {
      if (const auto period = divide_exactly(inner->rhs, divisor)) {
        return quotient + mod(floor_div(inner->lhs, divisor), *period);
      }
    }
  }
  return quotient + Atom::operation(Kind::FloorDiv, rest, divisor,
                                    quotient_range(rest.bounds(), divisor.bounds()));
}

Sym ceil_div(const Sym& a, const Sym& divisor) {
  if (const auto exact = divide_exactly(a, divisor)) return *exact;
  return divisor.bounds().min >= 0 ? floor_div(a + divisor - 1, divisor) : -floor_div(-a, divisor);
}

Sym mod(const Sym& a, const Sym& divisor) {
  if (divisor == 1) return 0;
  if (divisor == 0) fail(ErrorKind::ZeroDivision, "a size is divided by zero");
  const Range limit = divisor.bounds();
  if (limit.min < 0 || (a.is_constant() && divisor.is_constant())) {
    return Atom::operation(Kind::Mod, a, divisor, {});
  }
  Sym rest = split_multiples(a, divisor).rest;
  if (rest == 0 || lies_below(rest, divisor)) return rest;
  if (const auto digits = split_digits(rest, divisor)) {
    return digits->base * mod(digits->high, digits->divisor) + digits->low;
  }
  if (const Atom* inner = rest.as_atom();
      inner != nullptr && inner->kind == Kind::Mod && divide_exactly(inner->rhs, divisor)) {
    return mod(inner->lhs, divisor);
  }
  return Atom::operation(Kind::Mod, rest, divisor,
                         {0, limit.max == INT64_MAX ? limit.max : limit.max - 1});
}

Sym min(const Sym& a, const Sym& b) {
  if (provably_less_equal(a, b)) return a;
  if (provably_less_equal(b, a)) return b;
  if (a.order(b) > 0) return min(b, a);
  const Range x = a.bounds();
  const Range y = b.bounds();
  return Atom::operation(Kind::Min, a, b, {std::min(x.min, y.min), std::min(x.max, y.max)});
}

Sym max(const Sym& a, const Sym& b) {
  if (provably_less_equal(a, b)) return b;
  if (provably_less_equal(b, a)) return a;
  if (a.order(b) > 0) return max(b, a);
  const Range x = a.bounds();
  const Range y = b.bounds();
  return Atom::operation(Kind::Max, a, b, {std::max(x.min, y.min), std::max(x.max, y.max)});
}

Sym less_equal(const Sym& a, const Sym& b) {
  if (provably_less_equal(a, b)) return 1;
  if (a.bounds().min > b.bounds().max || provably_less_equal(b + 1, a)) return 0;
  return Atom::operation(Kind::NonNegative, b - a, 0, {0, 1});
}

Sym less(const Sym& a, const Sym& b) {
  return a.is_constant() && b.is_constant() ? Sym(a.offset() < b.offset() ? 1 : 0)
                                            : less_equal(a + 1, b);
}

Sym equal(const Sym& a, const Sym& b) {
  if (a == b) return 1;
  if (less(a, b) == 1 || less(b, a) == 1) return 0;
  const Sym difference = a - b;
  const bool flip = !difference.is_constant() && difference.terms().front().coefficient < 0;
  return Atom::operation(Kind::IsZero, flip ? -difference : difference, 0, {0, 1});
}

Sym recombine(const Sym& sum) {
  if (sum.terms().size() < 2) return sum;
  for (const Term& term : sum.terms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      if (term.factors[i]->kind != Kind::Mod || term.factors[i]->rhs.bounds().min < 0) continue;
      if (const auto joined = join_remainder(sum, term, i)) return recombine(*joined);
    }
  }
  return sum;
}

std::optional<Sym> stride_of(const Sym& index, int variable_id) {
  Sym stride = 0;
  for (const Term& term : index.terms()) {
    bool seen = false;
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind == Kind::Variable && atom.id == variable_id) {
        if (std::exchange(seen, true)) return std::nullopt;
        stride = stride + without_factor(term, i);
      } else if (!atom.is_leaf() &&
                 (atom.lhs.uses_variable(variable_id) || atom.rhs.uses_variable(variable_id))) {
        return std::nullopt;
      }
    }
  }
  return stride;
}

}  // namespace wootz
