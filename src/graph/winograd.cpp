// The Toom-Cook construction, with infinity as the last point.
#include "graph/winograd.h"

#include <cmath>

#include "base/error.h"

namespace wootz {
namespace {

/// The coefficients of the product of (x - point) over all points but number `except`.
std::vector<double> with_roots(const std::vector<double>& points, size_t except) {
  std::vector<double> coefficients(points.size() + 1, 0);
  coefficients[0] = 1;
  for (size_t i = 0; i < points.size(); ++i) {
    if (i == except) continue;
    for (size_t k = points.size(); k > 0; --k) {
      coefficients[k] = coefficients[k - 1] - points[i] * coefficients[k];
    }
    coefficients[0] *= -points[i];
  }
  return coefficients;
}

/// These lose fewer digits than the usual 1 and 2, and with them the image's and the result's
/// matrices are still exact in binary.
std::vector<double> finite_points(int count) {
  if (count == 3) return {0, 1, -1};
  if (count == 4) return {0.375, -0.375, 1.375, -1.375};
  if (count == 5) return {0, 0.625, -0.625, 1.5, -1.5};
  WOOTZ_ASSERT(count == 6);
  return {0.25, -0.25, 0.875, -0.875, 1.75, -1.75};
}

}  // namespace

WinogradMatrix winograd_matrix(const prim::WinogradTiling& tiling, prim::WinogradSide side) {
  const std::vector<double> points = finite_points(tiling.tile + tiling.taps - 2);
  WinogradMatrix matrix;
  if (side == prim::WinogradSide::Image) {
    for (size_t j = 0; j <= points.size(); ++j) matrix.push_back(with_roots(points, j));
    return matrix;
  }
  const bool is_filter = side == prim::WinogradSide::Filter;
  const int columns = is_filter ? tiling.taps : tiling.tile;
  for (const double point : points) {
    double scale = 1;
    for (const double other : points) scale /= is_filter && other != point ? point - other : 1;
    std::vector<double>& row = matrix.emplace_back();
    for (int i = 0; i < columns; ++i) row.push_back(scale * std::pow(point, i));
  }
  matrix.emplace_back(columns, 0).back() = 1;
  return matrix;
}

WinogradMatrix transposed(const WinogradMatrix& matrix) {
  WinogradMatrix result(matrix[0].size());
  for (const std::vector<double>& row : matrix) {
    for (size_t j = 0; j < row.size(); ++j) result[j].push_back(row[j]);
  }
  return result;
}

}  // namespace wootz
