// Tensors that share memory in some calls and not in others, as the operand and result of
// `reshape`.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace wootz::pt2 {

/// A place in a tree whose edges are such operators. Whether one made a view or a copy shows only
/// when a tensor on one side of it is read after one on the other side was written.
class Kinship {
 public:
  /// The place of such an operator's result, if this is its operand's. `matters` is called once, if
  /// it ever shows which the operator made.
  Kinship descendant(std::function<void()> matters) const;
  void note_write() const;
  void note_read() const;

 private:
  static constexpr int kRoot = -1;

  /// The edge above a place.
  struct Edge {
    int parent = kRoot;
    std::function<void()> matters;
    bool written_below = false;
    bool written_elsewhere = false;
  };
  struct Tree {
    std::vector<Edge> edges;
    bool was_written = false;
  };

  /// Calls `visit` with each edge, and whether this place lies below it.
  template <class Visit>
  void for_each_edge(const Visit& visit) const;

  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  int place_ = kRoot;
};

}  // namespace wootz::pt2
