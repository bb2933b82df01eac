// Which names a graph reads, and in which order its nodes can run.
#pragma once

#include "import/onnx/model.h"

namespace wootz::onnx {

/// Such as "Conv 'stem/conv'". A node with no name goes by its first output.
std::string describe(const Node& node);
Text place_of(const Node& node);

/// The names that a graph takes from those around it, in the order of their first use.
std::vector<Text> free_names(const Graph& graph);

/// The nodes that the outputs need, as near to the file's order as it is valid. Throws for a cycle,
/// and for a name that is written twice.
std::vector<const Node*> needed_nodes(const Graph& graph);

}  // namespace wootz::onnx
