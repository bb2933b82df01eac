// Turns a computation on one example into one on a batch, as `vmap` does. The computation is built
// as usual, on stand-ins, and its nodes are then added again with a leading axis.
#pragma once

#include <unordered_map>

#include "graph/builder.h"

namespace wootz {

class Batching {
 public:
  Batching(GraphBuilder& builder, Sym size)
      : b_(builder), size_(std::move(size)), swept_(builder.graph().nodes.size()) {}

  const Sym& size() const { return size_; }
  /// A stand-in for any one slice along the first axis. Nothing but `batch_of` may use what is
  /// computed from it.
  Value example_of(Value batch);
  /// The value for each example, along a new first axis. It raises NotImplemented if that needs a
  /// size or a branch that depends on the example.
  Value batch_of(Value example);
  /// Repeats, for all examples, the checks that were made on the stand-ins.
  void finish() { sweep(); }

 private:
  void sweep();

  GraphBuilder& b_;
  Sym size_;
  size_t swept_;
  std::unordered_map<Value, Value> batched_;
};

}  // namespace wootz
