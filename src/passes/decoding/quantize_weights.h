// Gives a language model weights of 4 or 8 bits, and multiplies them by int8.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <utility>

#include "graph/graph.h"

namespace wootz {

/// Names a product alike in each graph of a model: by its weight's address, and its depth.
using ProductName = std::pair<const std::byte*, int64_t>;

/// Nothing unless the node multiplies by a weight that could be quantised.
std::optional<ProductName> name_of_product(Value node);

/// What a product's left side is like, as float32 vectors along the depth. The side is multiplied
/// as (x - center) * factor, and the weights make up for that. So the rounding of a weight meets
/// only what varies of its input, and is finest where that varies most.
struct InputProfile {
  Buffer center;
  Buffer factor;
  /// The variance that is left.
  Buffer importance;
};
using InputProfiles = std::map<ProductName, InputProfile>;

/// The head and the vocabulary's table have 8 bits, and are stored once if they are tied. A router
/// stays as it is, since its rounding would choose other experts. Products need have no profile.
Graph quantize_weights(const Graph& graph, int bits, const InputProfiles& profiles);

}  // namespace wootz
