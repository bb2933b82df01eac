// Tables with a row for each value of an enum whose last value is `Count`.
#pragma once

#include <array>
#include <cstddef>

namespace wootz {

/// Whether row i is that of the value i, and no value lacks a row. For a `static_assert`.
template <class Row, size_t kRows, class Enum>
constexpr bool has_row_for_each(const std::array<Row, kRows>& table, Enum Row::* key) {
  for (size_t i = 0; i < kRows; ++i) {
    if (table[i].*key != static_cast<Enum>(i)) return false;
  }
  return kRows == static_cast<size_t>(Enum::Count);
}

}  // namespace wootz
