// What the routines are written in: their operands, arrays in scratch, and loops over the end of
// such an array. The same code serves a GPU, where a thread takes each task.
#pragma once

#include <functional>

#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz::routines {

/// One vector of an array. In the first of a loop, `mask` has the lanes that belong to it.
struct Span {
  Sym place;
  Lanes lanes;
  Reg mask;
};

/// A vector or a matrix in scratch. Each row ends where a vector does.
class Array {
 public:
  Array(KernelBuilder& builder, Memory memory, Sym length, Sym stride)
      : b_(&builder),
        memory_(std::move(memory)),
        length_(std::move(length)),
        stride_(std::move(stride)) {}

  const Sym& length() const { return length_; }
  Array operator[](const Sym& row) const;

  Reg get(const Sym& i, const Lanes& lanes = {}) const { return b_->load(memory_, i, lanes); }
  void set(const Sym& i, Reg value, const Lanes& lanes = {}) const;
  /// Lanes outside the span are 0, and keep their contents.
  Reg get(const Span& span) const;
  void set(const Span& span, Reg value) const;

 private:
  KernelBuilder* b_;
  Memory memory_;
  Sym length_;
  Sym stride_;
};

class RoutineBuilder : public KernelBuilder {
 public:
  using Step = std::function<void(const Sym&)>;
  using SpanStep = std::function<void(const Span&)>;

  RoutineBuilder(const Nest& nest, const Target& target);

  /// That of the first operand.
  DType dtype() const { return operand(0).dtype; }
  bool has_form(int flag) const {
    return (std::get<prim::Routine>(nest_.anchor->primitive).form & flag) != 0;
  }
  /// Axes do not count those of the batch.
  const Sym& size(int which, int axis) const { return operand(which).shape[batch_rank_ + axis]; }
  const Sym& result_size(int axis) const { return nest_.axes[batch_rank_ + axis].extent; }
  /// The lanes for rows of that length: short ones are faster element by element.
  int width_for(const Sym& length) const;
  /// How many vectors, at most `most`, a tile needs to cover a row.
  int vectors_for(const Sym& length, int most) const;

  /// Each item of the batch has `parts` tasks.
  void for_each_part(const Sym& parts, const Sym& cycles, const Step& body);
  void for_each_item(const Sym& cycles, const Body& body);
  Reg read(int which, const Index& position, const Lanes& lanes = {}, const Sym& guard = 1);
  /// Starts to bring an element into the cache. It may lie outside the operand.
  void fetch(int which, const Index& position);
  /// Hands an element of the result to the epilogue.
  void write(const Index& position, Reg value, const Lanes& lanes = {});

  Array new_vector(DType dtype, const Sym& length) { return new_matrix(dtype, 1, length); }
  Array new_matrix(DType dtype, const Sym& rows, const Sym& length);
  /// All of an operand that is a matrix.
  void read_rows(int which, const Array& matrix);
  /// The first `length` elements of `row`, to the result's row `number`.
  void write_row(const Sym& number, const Array& row, const Sym& length);

  Reg number(double value) { return constant(dtype(), value); }
  /// A counter, and its value as an index below `extent`.
  Local counter(const Sym& initial) { return local(index(initial), 1); }
  Sym value_of(const Local& counter, const Sym& extent) { return bind(counter.get(), extent); }
  void advance(const Local& counter, int64_t by) { counter.set(counter.get() + index(by)); }

  void for_range(const Sym& first, const Sym& end, const Step& body);
  void for_range_down(const Sym& first, const Sym& end, const Step& body);
  /// From `first` to the end of arrays that are as long as `array`.
  void for_tail(const Array& array, const Sym& first, const SpanStep& body);
  /// `fold` gives the next partial result from the last.
  Reg fold_tail(ScalarOp op, const Array& array, const Sym& first,
                const std::function<Reg(const Span&, Reg)>& fold);
  Reg dot_tails(const Array& x, const Array& y, const Sym& first);
  /// y += factor * x
  void add_tail(const Array& y, Reg factor, const Array& x, const Sym& first);
  void divide_tail(const Array& x, Reg divisor, const Sym& first);
  void fill(const Array& x, double value);
  void exchange_elements(const Array& x, const Sym& i, const Sym& j);

  /// Makes the reflector that leaves only element `first` of `x`, stores both in `x`, and gives its
  /// tau. That is 0, for no reflection, if no later element is above `negligible`.
  Reg make_reflector(const Array& x, const Sym& first, double negligible = 0);
  /// The vector of the reflector that `x` holds, with its 1 and with zeros before.
  void expand_reflector(const Array& v, const Array& x, const Sym& first);

 private:
  const AnchorOperand& operand(int which) const { return nest_.anchor->operands[which]; }

  const Nest& nest_;
  int batch_rank_;
  Index batch_;
};

inline Reg operator-(Reg x) { return x.builder->apply(ScalarOp::Neg, {x}); }
inline Reg abs(Reg x) { return x.builder->apply(ScalarOp::Abs, {x}); }
inline Reg sqrt(Reg x) { return x.builder->apply(ScalarOp::Sqrt, {x}); }
inline Reg is_zero(Reg x) { return equal(x, x.like(0)); }
/// `size`, which is not negative, with the sign of `x`.
inline Reg signed_like(Reg size, Reg x) { return select(x < x.like(0), -size, size); }

double epsilon_of(DType dtype);
/// In a matrix whose largest element is about 1, smaller ones may be taken for 0. Products of
/// larger ones do not underflow.
double negligible_in(DType dtype);

}  // namespace wootz::routines
