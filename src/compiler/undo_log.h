// Lets a write to a part of an input, such as a key-value cache's, happen in place and yet be
// undone if the call fails later. program/undo.h says how a Program does that.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "nest/fusion.h"

namespace wootz {

/// The last node at whose turn a call may fail, or that leaves too much work to be done without
/// an interrupt. -1 if there is none.
int last_node_before_commit(const Graph& graph, std::span<const std::vector<BoundNest>> nests);

struct UndoLog {
  struct Entry {
    /// The elements that a Scatter overwrites, and its indices. They are computed before it.
    Values kept;
    /// Takes the tensor and those, and mutates the tensor back.
    Graph restore;
  };

  /// The graph with the kept values added, as outputs after its own.
  Graph graph;
  std::unordered_map<Value, Entry> entries;  // by the Scatters of `graph`
};

/// Logs each Scatter that could update an input in place before the commit. Updates that are
/// computed from that input are stored first, since it would otherwise have to be copied whole.
/// Nothing if no Scatter could be in place.
std::optional<UndoLog> log_partial_writes(const Graph& graph, const FusionOptions& options);

}  // namespace wootz
