// Loops that each element leaves when it is done, such as a series or a rejection method.
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

/// Its body is written in the values of rank 0 that it gives, and in numbers. What does not depend
/// on a carried value is computed once, and only if a loop starts.
class ElementLoop {
 public:
  /// They broadcast. At least one is no literal.
  explicit ElementLoop(const Tensors& operands);
  ElementLoop(const ElementLoop&) = delete;
  ElementLoop& operator=(const ElementLoop&) = delete;
  ~ElementLoop() = default;

  /// An operand's element.
  Tensor operator[](size_t number) const { return elements_.at(number); }
  /// The element's row-major number.
  Tensor position() const { return position_; }

  /// Other elements take no step, and give `otherwise`.
  void start_only_if(Tensor condition, Tensor otherwise);
  /// A value that is `first` in the first step. It stays so unless `set_next` changes it.
  Tensor carry(Tensor first);
  void set_next(Tensor carried, Tensor next);
  /// Each element's `outcome` in the first step in which `goes_on` is false, or else in the last.
  Tensor finish(Tensor outcome, Tensor goes_on, int64_t most_steps);
  /// `outcome` where the loop starts: for a costly case that is rare.
  Tensor finish_at_once(Tensor outcome) { return finish(outcome, false, 1); }

 private:
  struct Carried {
    Tensor current;
    Tensor first;
    Tensor next;
  };

  GraphBuilder& outer_;
  GraphBuilder body_;
  Shape shape_;
  Values operands_;
  Tensors elements_;
  Tensor position_;
  Tensor starts_ = true;
  Tensor otherwise_ = 0;
  std::vector<Carried> carried_;
};

}  // namespace wootz::ops
