#include "api/text.h"

#include <algorithm>
#include <span>

#include "base/format.h"

namespace wootz {
namespace {

/// Three digits, in the largest unit that fits. Each unit is 1,000 of the one before.
std::string format_quantity(double value, std::span<const std::string_view> units) {
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return format("{:.{}f} {}", value, decimals, units[unit]);
}

}  // namespace

std::string format_table(const std::vector<TableRow>& rows, std::string_view alignments,
                         std::string_view indent) {
  std::vector<size_t> widths(alignments.size());
  for (const TableRow& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    std::string line(indent);
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += alignments[column] == '>' ? padding + row[column] : row[column] + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += line + "\n";
  }
  return text;
}

std::string format_bytes(int64_t bytes) {
  constexpr std::string_view kUnits[] = {"B", "kB", "MB", "GB", "TB"};
  return format_quantity(static_cast<double>(bytes), kUnits);
}

std::string format_seconds(double seconds) {
  constexpr std::string_view kUnits[] = {"ns", "us", "ms", "s"};
  return format_quantity(seconds * 1e9, kUnits);
}

std::string without_numbers(std::string_view path) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= path.size(); start += parts.back().size() + 1)
    parts.push_back(path.substr(start, path.find('.', start) - start));
  return join(parts, ".", [](std::string_view part) {
    return std::string(
        !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos ? "*"
                                                                                        : part);
  });
}

}  // namespace wootz
