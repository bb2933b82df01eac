// Pieces of the reports that people read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace wootz {

using TableRow = std::vector<std::string>;

/// One line for each row. `alignments` has '<' or '>' for each column.
std::string format_table(const std::vector<TableRow>& rows, std::string_view alignments,
                         std::string_view indent = "");

/// Such as "90.9 MB".
std::string format_bytes(int64_t bytes);
/// Such as "1.25 ms".
std::string format_seconds(double seconds);

/// A module's path with "*" for each part that is a number, as in "layers.*.mlp".
std::string without_numbers(std::string_view path);

}  // namespace wootz
