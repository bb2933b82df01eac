#pragma once

#include <span>
#include <string>
#include <vector>

#include "execute/tensor_view.h"
#include "program/program.h"

namespace wootz {

/// Checks a call's inputs against a Program's, and works out the symbols from their shapes.
class InputChecker {
 public:
  /// `specs` must outlive it. Throws if the shapes do not determine all of their symbols.
  InputChecker(std::span<const TensorSpec> specs, int symbol_count);

  /// Sets the symbols, or throws an error that says what was expected of which input.
  void check(std::span<const TensorView> inputs, std::span<int64_t> symbols) const;

  /// The symbols in `expression` with their values and origins, such as
  /// "s0 = 3 from axis 0 of input 'x'". It leaves out truth values that were read from data, which
  /// would tell a user nothing.
  std::string describe_symbols(const Sym& expression, std::span<const int64_t> symbols) const;

 private:
  struct Axis {
    int input;
    int axis;
  };
  /// An axis whose size is `coefficient * symbol + rest`, where `rest` is known by then.
  struct Equation {
    Axis where;
    AtomPtr symbol;
    int64_t coefficient;
    Sym rest;
  };

  const Sym& size_at(Axis where) const { return specs_[where.input].shape[where.axis]; }
  bool add_equation(Axis where, std::vector<bool>& known);
  [[noreturn]] void refuse_size(std::span<const TensorView> inputs, Axis where,
                                const std::string& rule) const;

  std::span<const TensorSpec> specs_;
  std::vector<Equation> equations_;
  std::vector<Axis> checked_axes_;
};

}  // namespace wootz
