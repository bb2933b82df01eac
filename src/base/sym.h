// Symbolic integers: sizes, and the index arithmetic of views and loops.
//
// A Sym is a polynomial over atoms, kept in a normal form, so `==` is identity of form: equal
// Syms always have equal values, while unequal ones may. Atoms carry their own ranges, which lets
// every operation simplify without a context. Conditions are Syms whose value is 0 or 1.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace wootz {

/// Inclusive bounds. The extreme values stand for "unbounded".
struct Range {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;
};

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 0;       // never INT64_MIN in a Sym, so it has a magnitude
  std::vector<AtomPtr> factors;  // sorted, never empty
};

class Sym {
 public:
  Sym(int64_t value = 0) : offset_(value) {}

  /// A size known only at run time, printed as its `name` or else `s<id>`. `hint` is a typical
  /// value, for cost models. Ids are small and dense within one program: they number the executor's
  /// size registers.
  static Sym symbol(int id, Range range, int64_t hint, std::string name = {});
  /// A coordinate in [0, extent), printed `i<id>`. It is the constant 0 if the extent is at most 1.
  static Sym variable(int id, const Sym& extent);
  /// The sum of `offset` and `terms`, in any order.
  static Sym polynomial(int64_t offset, std::vector<Term> terms);
  static Sym of(const AtomPtr& atom) { return polynomial(0, {{1, {atom}}}); }

  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int64_t> as_constant() const {
    return is_constant() ? std::optional(offset_) : std::nullopt;
  }
  /// The constant term, which is the whole value of a constant.
  int64_t offset() const { return offset_; }
  std::span<const Term> terms() const {
    return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
  }
  /// The atom, if this is exactly one atom.
  const Atom* as_atom() const;

  Range bounds() const;
  /// The value with every symbol at its hint and every variable at 0.
  int64_t hint() const;
  uint64_t hash() const;
  bool has_variables() const;

  /// The value for `symbols[id]`. Allocates nothing. Throws on overflow and on division by zero.
  int64_t evaluate(std::span<const int64_t> symbols) const {
    return is_constant() ? offset_ : evaluate_terms(symbols);
  }
  /// Replaces, all at once, each symbol and variable for which `replace` gives a value.
  Sym substitute(const std::function<std::optional<Sym>(const Atom&)>& replace) const;
  /// Calls `visit` for each occurrence of a symbol or variable.
  void for_each_leaf(const std::function<void(const AtomPtr&)>& visit) const;
  bool uses_variable(int id) const;

  /// An arbitrary but reproducible order, for sorting. Not a comparison of values.
  std::strong_ordering order(const Sym& other) const;
  friend bool operator==(const Sym& a, const Sym& b) { return a.order(b) == 0; }

 private:
  int64_t evaluate_terms(std::span<const int64_t> symbols) const;

  int64_t offset_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind : uint8_t { Variable, Symbol, FloorDiv, Mod, Min, Max, NonNegative, IsZero };

  Kind kind = Kind::Symbol;
  int id = 0;  // of a variable or symbol
  Sym lhs;     // a variable's extent, or the first operand
  Sym rhs;
  Range range;
  int64_t hint = 0;
  uint64_t hash = 0;
  bool has_variables = false;
  std::string name;  // of a symbol, if its user gave it one

  bool is_leaf() const { return kind == Kind::Variable || kind == Kind::Symbol; }
  /// An operation as it stands, not simplified. Prefer the functions below.
  static Sym operation(Kind kind, const Sym& lhs, const Sym& rhs, Range range);
};

Sym operator+(const Sym& a, const Sym& b);
Sym operator-(const Sym& a, const Sym& b);
Sym operator-(const Sym& a);
Sym operator*(const Sym& a, const Sym& b);

/// Division and remainder round towards minus infinity, as Python's do.
Sym floor_div(const Sym& a, const Sym& divisor);
Sym ceil_div(const Sym& a, const Sym& divisor);
Sym mod(const Sym& a, const Sym& divisor);
Sym min(const Sym& a, const Sym& b);
Sym max(const Sym& a, const Sym& b);

Sym less(const Sym& a, const Sym& b);
Sym less_equal(const Sym& a, const Sym& b);
Sym equal(const Sym& a, const Sym& b);
inline Sym logical_not(const Sym& condition) { return 1 - condition; }
inline Sym logical_and(const Sym& a, const Sym& b) { return a * b; }
inline Sym logical_or(const Sym& a, const Sym& b) { return max(a, b); }
inline Sym select(const Sym& condition, const Sym& a, const Sym& b) {
  return b + condition * (a - b);
}

/// True only where it can be proved.
bool provably_less_equal(const Sym& a, const Sym& b);
/// `a / divisor`, if the division provably leaves no remainder.
std::optional<Sym> divide_exactly(const Sym& a, const Sym& divisor);
/// Joins the quotients and remainders that a reshape splits: `x / 4 * 4 + x % 4` becomes `x`.
Sym recombine(const Sym& sum);
/// How much `index` grows with each step of a variable; nothing if it is not linear in it.
std::optional<Sym> stride_of(const Sym& index, int variable_id);

std::string to_string(const Sym& sym);

}  // namespace wootz
