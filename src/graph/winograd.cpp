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

}  // namespace

WinogradMatrices winograd_matrices(int tile) {
  WOOTZ_ASSERT(tile == 2 || tile == 4);
  // Pairs near 1/sqrt(2) and sqrt(2) lose fewer digits than the usual 1 and 2, and with these the
  // input and output matrices are still exact in binary.
  const std::vector<double> points =
      tile == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.625, -0.625, 1.5, -1.5};
  WinogradMatrices matrices;
  matrices.output.resize(tile);
  for (size_t j = 0; j < points.size(); ++j) {
    double scale = 1;
    for (const double other : points) scale /= other == points[j] ? 1 : points[j] - other;
    matrices.input.push_back(with_roots(points, j));
    matrices.filter.push_back({scale, scale * points[j], scale * points[j] * points[j]});
    for (int i = 0; i < tile; ++i) matrices.output[i].push_back(std::pow(points[j], i));
  }
  matrices.input.push_back(with_roots(points, points.size()));
  matrices.filter.push_back({0, 0, 1});
  for (int i = 0; i < tile; ++i) matrices.output[i].push_back(i == tile - 1 ? 1 : 0);
  return matrices;
}

}  // namespace wootz
