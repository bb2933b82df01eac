#include "import/pt2/kinship.h"

#include <utility>

namespace wootz::pt2 {

// A parent comes before its descendants, so one pass backwards meets the ancestors in turn.
template <class Visit>
void Kinship::for_each_edge(const Visit& visit) const {
  int ancestor = place_;
  for (int place = static_cast<int>(tree_->edges.size()); place-- > 0;) {
    Edge& edge = tree_->edges[place];
    visit(edge, place == ancestor);
    if (place == ancestor) ancestor = edge.parent;
  }
}

Kinship Kinship::descendant(std::function<void()> matters) const {
  Kinship child = *this;
  child.place_ = static_cast<int>(tree_->edges.size());
  tree_->edges.push_back({place_, std::move(matters)});
  return child;
}

void Kinship::note_write() const {
  tree_->was_written = true;
  for_each_edge([](Edge& edge, bool is_below) {
    (is_below ? edge.written_below : edge.written_elsewhere) = true;
  });
}

void Kinship::note_read() const {
  if (!tree_->was_written) return;
  for_each_edge([](Edge& edge, bool is_below) {
    if (edge.matters && (is_below ? edge.written_elsewhere : edge.written_below))
      std::exchange(edge.matters, nullptr)();
  });
}

}  // namespace wootz::pt2
