// Reads the tokens of the small expression languages in a `.pt2` file.
#pragma once

#include <string_view>

#include "base/scalar.h"

namespace wootz::pt2 {

/// Skips spaces between tokens. Text that does not fit raises a NotImplemented error.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), rest_(text) { skip(0); }

  /// A word is accepted only as a whole.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  void expect_end() const;
  bool at_number() const;
  bool at_string() const;
  Scalar number();
  std::string_view word();
  /// Without its quotes.
  std::string_view string();
  /// `depth + 1`, if that is within the limit.
  int deeper(int depth) const;
  [[noreturn]] void reject() const;

 private:
  std::string_view skip(size_t length);

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace wootz::pt2
