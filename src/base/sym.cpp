// The polynomial normal form of Sym. The rules for its other operations are in sym_simplify.cpp.
#include "base/sym.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/hash.h"

namespace wootz {
namespace {

using Kind = Atom::Kind;

[[noreturn]] void fail_overflow() { fail(ErrorKind::Value, "a size does not fit in 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail_overflow();
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail_overflow();
  return product;
}

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, INT64_MIN, INT64_MAX));
}

int64_t saturating_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  const auto unbounded = [](int64_t x) { return x == INT64_MIN || x == INT64_MAX; };
  if (unbounded(a) || unbounded(b)) return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
  return saturate(static_cast<__int128>(a) * b);
}

Range multiply(Range a, Range b) {
  const auto [low, high] =
      std::minmax({saturating_mul(a.min, b.min), saturating_mul(a.min, b.max),
                   saturating_mul(a.max, b.min), saturating_mul(a.max, b.max)});
  return {low, high};
}

Range add(Range a, Range b) {
  const auto sum = [](int64_t x, int64_t y, int64_t unbounded) {
    return x == unbounded || y == unbounded ? unbounded : saturate(static_cast<__int128>(x) + y);
  };
  return {sum(a.min, b.min, INT64_MIN), sum(a.max, b.max, INT64_MAX)};
}

std::strong_ordering order_atoms(const AtomPtr& a, const AtomPtr& b) {
  if (a == b) return std::strong_ordering::equal;
  if (const auto order = std::tie(a->kind, a->id, a->hash) <=> std::tie(b->kind, b->id, b->hash);
      order != 0) {
    return order;
  }
  const auto order = a->lhs.order(b->lhs);
  return order != 0 ? order : a->rhs.order(b->rhs);
}

std::strong_ordering order_factors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(),
                                                b.factors.begin(), b.factors.end(), order_atoms);
}

int64_t apply(Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Kind::Min: return std::min(a, b);
    case Kind::Max: return std::max(a, b);
    case Kind::NonNegative: return a >= 0 ? 1 : 0;
    case Kind::IsZero: return a == 0 ? 1 : 0;
    default: break;
  }
  if (b == 0) fail(ErrorKind::ZeroDivision, "a size is divided by zero");
  if (b == -1) return kind == Kind::Mod ? 0 : checked_mul(a, -1);
  const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
  if (kind == Kind::Mod) return a % b + (rounds_down ? b : 0);
  return a / b - (rounds_down ? 1 : 0);
}

Sym rebuild(Kind kind, const Sym& lhs, const Sym& rhs) {
  switch (kind) {
    case Kind::FloorDiv: return floor_div(lhs, rhs);
    case Kind::Mod: return mod(lhs, rhs);
    case Kind::Min: return min(lhs, rhs);
    case Kind::Max: return max(lhs, rhs);
    case Kind::NonNegative: return less_equal(0, lhs);
    default: return equal(lhs, 0);
  }
}

Sym seal(Atom atom) {
  atom.hash = hash_mix(hash_mix(static_cast<uint64_t>(atom.kind), atom.id),
                       hash_mix(atom.lhs.hash(), atom.rhs.hash()));
  return Sym::of(std::make_shared<const Atom>(std::move(atom)));
}

std::string print_atom(const AtomPtr& atom) {
  const auto grouped = [](const Sym& sym) {
    return sym.is_constant() || sym.as_atom() != nullptr ? to_string(sym) : format("({})", sym);
  };
  switch (atom->kind) {
    case Kind::Variable: return format("i{}", atom->id);
    case Kind::Symbol: return atom->name.empty() ? format("s{}", atom->id) : atom->name;
    case Kind::FloorDiv: return format("({}//{})", grouped(atom->lhs), grouped(atom->rhs));
    case Kind::Mod: return format("({}%{})", grouped(atom->lhs), grouped(atom->rhs));
    case Kind::Min: return format("min({}, {})", atom->lhs, atom->rhs);
    case Kind::Max: return format("max({}, {})", atom->lhs, atom->rhs);
    case Kind::NonNegative: return format("({} >= 0)", atom->lhs);
    case Kind::IsZero: return format("({} == 0)", atom->lhs);
  }
  return {};
}

}  // namespace

Sym Sym::symbol(int id, Range range, int64_t hint, std::string name) {
  return seal(
      {.kind = Kind::Symbol, .id = id, .range = range, .hint = hint, .name = std::move(name)});
}

Sym Sym::variable(int id, const Sym& extent) {
  const int64_t most = extent.bounds().max;
  if (most <= 1) return 0;
  return seal({.kind = Kind::Variable,
               .id = id,
               .lhs = extent,
               .range = {0, most == INT64_MAX ? most : most - 1},
               .has_variables = true});
}

Sym Atom::operation(Kind kind, const Sym& lhs, const Sym& rhs, Range range) {
  if (lhs.is_constant() && rhs.is_constant()) return apply(kind, lhs.offset(), rhs.offset());
  if (range.min == range.max) return range.min;
  const bool divides = kind == Kind::FloorDiv || kind == Kind::Mod;
  return seal({.kind = kind,
               .lhs = lhs,
               .rhs = rhs,
               .range = range,
               .hint = divides && rhs.hint() == 0 ? 0 : apply(kind, lhs.hint(), rhs.hint()),
               .has_variables = lhs.has_variables() || rhs.has_variables()});
}

Sym Sym::polynomial(int64_t offset, std::vector<Term> terms) {
  if (terms.size() > 1) {
    std::ranges::sort(terms, [](const Term& a, const Term& b) { return order_factors(a, b) < 0; });
    for (size_t i = 1; i < terms.size(); ++i) {
      if (order_factors(terms[i - 1], terms[i]) != 0) continue;
      terms[i].coefficient =
          checked_add(terms[i].coefficient, std::exchange(terms[i - 1].coefficient, 0));
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (std::ranges::count(terms, INT64_MIN, &Term::coefficient) != 0) fail_overflow();
  Sym sum(offset);
  if (!terms.empty()) sum.terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
  return sum;
}

const Atom* Sym::as_atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Range Sym::bounds() const {
  Range sum{offset_, offset_};
  for (const Term& term : terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const AtomPtr& atom : term.factors) product = multiply(product, atom->range);
    sum = add(sum, product);
  }
  return sum;
}

int64_t Sym::hint() const {
  __int128 sum = offset_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& atom : term.factors) product = saturating_mul(product, atom->hint);
    sum += product;
  }
  return saturate(sum);
}

uint64_t Sym::hash() const {
  uint64_t hash = hash_mix(0, offset_);
  for (const Term& term : terms()) {
    hash = hash_mix(hash, term.coefficient);
    for (const AtomPtr& atom : term.factors) hash = hash_mix(hash, atom->hash);
  }
  return hash;
}

bool Sym::has_variables() const {
  return std::ranges::any_of(terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, &Atom::has_variables);
  });
}

int64_t Sym::evaluate_terms(std::span<const int64_t> symbols) const {
  int64_t sum = offset_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      if (atom->is_leaf()) {
        WOOTZ_ASSERT(atom->kind == Kind::Symbol && static_cast<size_t>(atom->id) < symbols.size());
        product = checked_mul(product, symbols[atom->id]);
      } else {
        product = checked_mul(
            product, apply(atom->kind, atom->lhs.evaluate(symbols), atom->rhs.evaluate(symbols)));
      }
    }
    sum = checked_add(sum, product);
  }
  return sum;
}

Sym Sym::substitute(const std::function<std::optional<Sym>(const Atom&)>& replace) const {
  if (is_constant()) return *this;
  const auto replace_atom = [&](const AtomPtr& atom) -> std::optional<Sym> {
    if (atom->is_leaf()) {
      if (std::optional<Sym> replacement = replace(*atom)) return replacement;
    }
    const Sym lhs = atom->lhs.substitute(replace);
    const Sym rhs = atom->rhs.substitute(replace);
    if (lhs == atom->lhs && rhs == atom->rhs) return std::nullopt;
    return atom->kind == Kind::Variable ? variable(atom->id, lhs) : rebuild(atom->kind, lhs, rhs);
  };
  // Most atoms stay, and are not multiplied out again.
  int64_t offset = offset_;
  std::vector<Term> sum;
  std::vector<const Term*> unchanged;
  for (const Term& term : terms()) {
    std::optional<Sym> product;
    std::vector<AtomPtr> kept;
    for (const AtomPtr& atom : term.factors) {
      if (const std::optional<Sym> replacement = replace_atom(atom)) {
        product = product.value_or(term.coefficient) * *replacement;
      } else {
        kept.push_back(atom);
      }
    }
    if (!product) {
      unchanged.push_back(&term);
      continue;
    }
    if (!kept.empty()) product = *product * polynomial(0, {{1, std::move(kept)}});
    offset = checked_add(offset, product->offset());
    sum.insert(sum.end(), product->terms().begin(), product->terms().end());
  }
  if (unchanged.size() == terms().size()) return recombine(*this);
  for (const Term* term : unchanged) sum.push_back(*term);
  return recombine(polynomial(offset, std::move(sum)));
}

void Sym::for_each_leaf(const std::function<void(const AtomPtr&)>& visit) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->is_leaf()) {
        visit(atom);
      } else {
        atom->lhs.for_each_leaf(visit);
        atom->rhs.for_each_leaf(visit);
      }
    }
  }
}

bool Sym::uses_variable(int id) const {
  bool found = false;
  for_each_leaf(
      [&](const AtomPtr& leaf) { found |= leaf->kind == Kind::Variable && leaf->id == id; });
  return found;
}

std::strong_ordering Sym::order(const Sym& other) const {
  if (offset_ != other.offset_ || terms_ == other.terms_) return offset_ <=> other.offset_;
  return std::lexicographical_compare_three_way(
      terms().begin(), terms().end(), other.terms().begin(), other.terms().end(),
      [](const Term& a, const Term& b) {
        return a.coefficient != b.coefficient ? a.coefficient <=> b.coefficient
                                              : order_factors(a, b);
      });
}

Sym operator+(const Sym& a, const Sym& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Sym::polynomial(checked_add(a.offset(), b.offset()), std::move(terms));
}

Sym operator-(const Sym& a, const Sym& b) { return a + -b; }

Sym operator-(const Sym& a) { return a * -1; }

Sym operator*(const Sym& a, const Sym& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const auto add_scaled = [&](const Sym& sum, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : sum.terms()) {
      terms.push_back({checked_mul(term.coefficient, scale), term.factors});
    }
  };
  add_scaled(a, b.offset());
  add_scaled(b, a.offset());
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& product = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors),
                         [](const AtomPtr& p, const AtomPtr& q) { return order_atoms(p, q) < 0; });
    }
  }
  return Sym::polynomial(checked_mul(a.offset(), b.offset()), std::move(terms));
}

std::string to_string(const Sym& sym) {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    std::string number = std::to_string(coefficient);
    if (coefficient < 0) {
      number.erase(0, 1);
      text += text.empty() ? "-" : " - ";
    } else if (!text.empty()) {
      text += " + ";
    }
    if (factors.empty()) {
      text += number;
    } else {
      text += number == "1" ? factors : number + "*" + factors;
    }
  };
  for (const Term& term : sym.terms())
    append(term.coefficient, join(term.factors, "*", print_atom));
  if (sym.offset() != 0 || sym.is_constant()) append(sym.offset(), "");
  return text;
}

}  // namespace wootz
