// The matrices of Winograd's minimal filtering: `tile` outputs of a 3-tap filter from `tile + 2`
// products, as output * ((filter * g) .* (input * d)).
#pragma once

#include <vector>

namespace wootz {

struct WinogradMatrices {
  using Matrix = std::vector<std::vector<double>>;
  Matrix input;   // [tile + 2][tile + 2]
  Matrix filter;  // [tile + 2][3]
  Matrix output;  // [tile][tile + 2]
};

/// `tile` is 2 or 4.
WinogradMatrices winograd_matrices(int tile);

}  // namespace wootz
