// Syms as expressions of type `int` where their ranges allow it, and otherwise of type `long`.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "kernel/kernel.h"

namespace wootz {

class IndexPrinter {
 public:
  explicit IndexPrinter(const KernelCode& kernel);

  /// The type that a variable is to be declared with.
  std::string_view type_of_variable(int id) const;
  /// `lanes` has one name for a scalar.
  void define_variable(int id, std::vector<std::string> lanes) {
    variables_[id] = std::move(lanes);
  }

  /// A name, a literal or something in brackets.
  std::string integer(const Sym& sym, int lane = 0) const;
  /// The type that holds the value of `integer`.
  std::string_view type_of(const Sym& sym) const { return is_narrow(sym) ? "int" : "long"; }

 private:
  bool is_narrow(const Sym& sym) const;
  std::string integer(const Sym& sym, int lane, bool narrow) const;
  std::string atom(const Atom& atom, int lane) const;

  bool may_narrow_;
  std::unordered_map<int, bool> is_wide_variable_;
  std::unordered_map<int, std::vector<std::string>> variables_;
};

}  // namespace wootz
