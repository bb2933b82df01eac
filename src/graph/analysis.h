// Questions about a graph or a value that build nothing.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace wootz {

/// For each node, how many nodes, outputs and mutations read it.
std::vector<int> count_users(const Graph& graph);

bool has_symbols(const std::vector<Sym>& expressions);

/// For each node, whether it is the same on every call. Inputs are not, unless they are marked.
std::vector<bool> find_constants(const Graph& graph, const std::vector<bool>& constant_inputs = {});

/// Whether all elements along `axis` are plainly the same.
bool repeats_along(Value value, int axis);

/// Whether the elements plainly differ only along `axis`.
bool varies_only_along(Value value, int axis);

/// Where each element of `x` lies in `source_of(x)`.
Index position_in_source(Value x);

/// Whether it is a view of windows that overlap, which are too large to store.
bool overlaps(Value x);

/// The weight that a value only shows or converts, or null.
const prim::Weight* weight_behind(Value x);

/// Whether it takes rows from a matrix of floats, as an embedding does.
bool looks_up_rows(Value x);

/// Whether each element of the outputs is one expression of elements of the inputs.
bool works_by_element(const Graph& graph);

bool applies(Value x, ScalarOp op);

/// Whether a matmul outside of control flow takes dot products of such words.
bool takes_dot_products(const Graph& graph, prim::Packing packing);

}  // namespace wootz
