// A graph that `torch.compile` traced. It is imported at once, to learn what Wootz supports of it,
// and compiled when the layouts of its tensors are known.
#pragma once

#include <string_view>

#include "compiler/strided_interface.h"
#include "import/import.h"
#include "model/model.h"
#include "model/options.h"

namespace wootz {

class TracedGraph {
 public:
  /// `program` is in the JSON of `.pt2` files. Each of its arguments is one tensor.
  TracedGraph(std::string_view program, const LoadTensor& load_constant);
  TracedGraph(TracedGraph&&) = default;

  const std::vector<UnsupportedOperator>& unsupported() const { return imported_.unsupported; }
  /// The Model takes the inputs that are not frozen, by position.
  Model compile(const StridedInterface& interface, const Options& options,
                bool releases_inputs) const;

 private:
  ImportedModel imported_;
};

}  // namespace wootz
