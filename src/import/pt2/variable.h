// Tensors as eager PyTorch has them, mutable and sharing memory, in terms of pure values.
//
// The aliases of one piece of memory share its current value, and each knows its position in that.
// Reading is a view of the value. Writing replaces the value with a scatter through the position.
// Memory is real: a complex alias sees its last axis as the two parts.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "import/pt2/exported_program.h"
#include "import/pt2/kinship.h"
#include "import/pt2/premises.h"
#include "tensor/tensor.h"

namespace wootz::pt2 {

/// A copy is an alias.
class Variable {
 public:
  /// New memory that holds `value`. `layout`, which may be null, is how eager would lay it out.
  Variable(ops::Tensor value, const TensorMeta* layout);

  ops::Tensor read();
  void write(ops::Tensor value);
  bool was_written() const { return memory_->version > 0; }
  bool shares_memory_with(const Variable& other) const { return memory_ == other.memory_; }

  /// `results` came from `make_views(read())`. Gives them as aliases, by running `make_views` again
  /// on a stand-in. A result that turns out to be no view has memory of its own, and holds
  /// only as long as neither is written to.
  std::vector<Variable> aliases(const ops::Tensors& results,
                                const std::function<ops::Tensors(ops::Tensor)>& make_views) const;
  /// All of the memory as a vector, in eager's order.
  Variable storage() const;

  /// An alias has those of its source. New memory has none until they are set.
  bool has_layout_premises() const { return premises_.has_value(); }
  LayoutPremises layout_premises() const { return premises_.value_or(LayoutPremises()); }
  void set_layout_premises(LayoutPremises premises) { premises_ = premises; }
  /// Says that this is a view of `source` in some calls and a copy in others. `matters` is called
  /// if the model can tell which.
  void may_share_memory_with(const Variable& source, std::function<void()> matters) {
    kinship_ = source.kinship_.descendant(std::move(matters));
  }
  /// Says that someone else sees the elements as they are now.
  void expose() const { kinship_.note_read(); }

 private:
  struct Memory {
    ops::Tensor value;
    const TensorMeta* layout = nullptr;
    int version = 0;
    /// The memory that this shows as another dtype, or conjugated, which no position can describe.
    std::shared_ptr<const Memory> original;
    int original_version = 0;
  };

  std::shared_ptr<Memory> memory_;
  Index position_;
  /// The elements as they were at `version_`, as reals.
  ops::Tensor elements_;
  int version_ = 0;
  DType dtype_;
  std::optional<LayoutPremises> premises_;
  Kinship kinship_;
};

}  // namespace wootz::pt2
