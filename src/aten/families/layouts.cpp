// Operators whose results depend on how eager PyTorch lays their first argument out in memory.
//
// The importer passes that after the schema's own arguments: the tensor, its strides, and its
// offset. Without it the tensor is row-major.
#include <algorithm>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/complex.h"

namespace wootz::ops {
namespace {

/// As PyTorch numbers them in a file.
enum class MemoryFormat : uint8_t { Contiguous = 1, ChannelsLast, ChannelsLast3d, Preserve };

class Layout {
 public:
  explicit Layout(Tensor x)
      : shape_(x.shape()), strides_(contiguous_strides(shape_)), offset_(Shape{0}) {}
  explicit Layout(Arguments& parts)
      : shape_(unpack(parts.at(0), As<Tensor>()).shape()),
        strides_(unpack(parts.at(1), As<std::optional<Shape>>())),
        offset_(unpack(parts.at(2), As<std::optional<Shape>>())) {}

  const Shape& shape() const { return shape_; }
  Shape strides() const { return known(strides_); }
  Sym offset() const { return known(offset_).at(0); }

  Sym is_in(MemoryFormat format) const {
    const int rank = static_cast<int>(shape_.size());
    Axes order = axis_range(0, rank);
    const bool is_row_major =
        format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve;
    if (!is_row_major) {
      if (rank != (format == MemoryFormat::ChannelsLast ? 4 : 5)) return 0;
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    }
    Sym holds = 1;
    Sym expected = 1;
    for (auto d = order.rbegin(); d != order.rend(); ++d) {
      holds = logical_and(holds, logical_or(equal(shape_[*d], 1), equal(strides()[*d], expected)));
      expected = expected * shape_[*d];
    }
    return is_row_major ? logical_or(holds, equal(expected, 0)) : holds;
  }

 private:
  static Shape known(const std::optional<Shape>& sizes) {
    support_only(sizes.has_value(), "the tensor's layout depends on data");
    return sizes.value_or(Shape());
  }

  Shape shape_;
  std::optional<Shape> strides_;
  std::optional<Shape> offset_;
};

template <class T>
T argument(Arguments& arguments, size_t position) {
  return unpack(arguments.at(position), As<T>());
}

MemoryFormat memory_format(Arguments& arguments, size_t position) {
  const int64_t number = argument<std::optional<int64_t>>(arguments, position).value_or(1);
  require(number >= 1 && number <= 4, "the memory format is unknown");
  return static_cast<MemoryFormat>(number);
}

Tensor strided_view(Tensor storage, const Shape& sizes, const Shape& strides, const Sym& offset) {
  require(sizes.size() == strides.size(), "there must be a stride for each size");
  Sym last = offset;
  Sym lowest = offset;
  for (size_t d = 0; d < sizes.size(); ++d) {
    last = last + (sizes[d] - 1) * strides[d];
    lowest = min(lowest, min(sizes[d], strides[d]));
  }
  check(storage.graph(),
        logical_and(less_equal(0, lowest),
                    logical_or(less(last, storage.numel()), equal(element_count(sizes), 0))),
        "the view does not lie within its storage");
  return storage.flatten().view(sizes, {offset + linearize(coordinates(sizes), strides)});
}

/// The size, stride and offset are the arguments from `first` on.
Tensor window_of(Tensor storage, const Layout& layout, Arguments& arguments, size_t first) {
  const auto offset = argument<std::optional<Sym>>(arguments, first + 2);
  return strided_view(storage, argument<Shape>(arguments, first),
                      argument<Shape>(arguments, first + 1), offset ? *offset : layout.offset());
}

Tensor as_strided(Tensor storage, const Layout& layout, Arguments& arguments) {
  return window_of(storage, layout, arguments, 1);
}

Tensor as_strided_scatter(Tensor storage, const Layout& layout, Arguments& arguments) {
  const DType dtype = storage.dtype();
  const auto window = [&](Tensor x) {
    return as_real(window_of(from_real(x, dtype), layout, arguments, 2));
  };
  const Tensor updates = as_real(argument<Tensor>(arguments, 1).to(dtype));
  const Tensor written = from_real(write_through(as_real(storage), window, updates), dtype);
  return strided_view(written, layout.shape(), layout.strides(), layout.offset());
}

/// The elements of `storage` from `offset` on, and zeros after them.
Tensor refill(Tensor storage, const Sym& offset, const Shape& sizes, MemoryFormat format) {
  support_only(format == MemoryFormat::Contiguous, "it resizes only to row-major order");
  const Sym missing = max(offset + element_count(sizes) - storage.numel(), 0);
  const Tensor reals = as_real(storage.flatten()).move_axis(0, -1);
  const Tensor grown = pad_last(reals, {0}, {missing}, 0).move_axis(-1, 0);
  return strided_view(from_real(grown, storage.dtype()), sizes, contiguous_strides(sizes), offset);
}

/// The second argument is a list of sizes, or a tensor that has them.
Shape new_sizes(Arguments& arguments) {
  const Tensor* model = arguments[1].as<Tensor>();
  return model != nullptr ? model->shape() : argument<Shape>(arguments, 1);
}

Tensor resize_in_place(Tensor storage, const Layout& layout, Arguments& arguments) {
  const Shape sizes = new_sizes(arguments);
  if (sizes == layout.shape() && arguments[2].is_none())
    return strided_view(storage, sizes, layout.strides(), layout.offset());
  return refill(storage, layout.offset(), sizes, memory_format(arguments, 2));
}

Tensor resize(Tensor x, const Layout& layout, Arguments& arguments) {
  const Shape sizes = new_sizes(arguments);
  if (sizes == x.shape() && arguments[2].is_none()) return x;
  // Eager resizes a copy, whose axes keep their order in memory.
  const Shape strides = layout.strides();
  Axes order = axis_range(0, x.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int d) { return strides[d].hint(); });
  support_only(std::ranges::count(strides, Sym(0)) == 0 || x.numel() == 0,
               "it does not resize a tensor that is expanded");
  return refill(x.permute(order), 0, sizes, memory_format(arguments, 2));
}

using Lowering = Tensor (*)(Tensor, const Layout&, Arguments&);

Operator& add(Family& ops, const std::string& schema, Lowering lowering, std::string_view samples) {
  const size_t own = Schema::parse(schema).parameters.size();
  const auto erased = [=](GraphBuilder& /*graph*/, Arguments& arguments) {
    const auto x = argument<Tensor>(arguments, 0);
    const Layout layout = arguments.size() > own ? Layout(items_of(arguments[own])) : Layout(x);
    return Tensors{lowering(x, layout, arguments)};
  };
  return ops.declare(schema, Compute::AsGiven, erased, samples);
}

}  // namespace

Sym is_contiguous_in_eager(Arguments& arguments) {
  return arguments.size() > 1 ? Layout(items_of(arguments[1])).is_in(MemoryFormat::Contiguous) : 1;
}

void declare_layouts(Family& ops) {
  using enum Aliasing;
  ops.all_with(Trait::TakesLayout, Complex::AsWritten);
  constexpr std::string_view kWindow =
      "SymInt[] size, SymInt[] stride, SymInt? storage_offset=None";
  add(ops, format("as_strided(Tensor(a) self, {}) -> Tensor(a)", kWindow), as_strided,
      "size=[4, 3], stride=[2, 7]; size=[5], stride=[3], storage_offset=4")
      .aliases(Storage);
  add(ops, format("as_strided_copy(Tensor self, {}) -> Tensor", kWindow), as_strided,
      "t(19, 3).T, [4, 3], [2, 7], 1")
      .aliases(Storage);
  add(ops, format("as_strided_scatter(Tensor self, Tensor src, {}) -> Tensor", kWindow),
      as_strided_scatter, "t(3, 19), t(4, 2), [4, 2], [2, 9], 3")
      .with(Trait::WritesToView)
      .aliases(Storage);

  constexpr std::string_view kFormat = "*, MemoryFormat? memory_format=None";
  add(ops, format("resize_(Tensor(a!) self, SymInt[] size, {}) -> Tensor(a!)", kFormat),
      resize_in_place, "size=[2, 5]; t(19, 3).T, [57]")
      .aliases(Storage);
  add(ops, format("resize_as_(Tensor(a!) self, Tensor the_template, {}) -> Tensor(a!)", kFormat),
      resize_in_place, "the_template=t(2, 5)")
      .aliases(Storage);
  add(ops, format("resize(Tensor self, SymInt[] size, {}) -> Tensor", kFormat), resize,
      "size=[2, 5]; t(19, 3).T, [50]");
  add(ops, format("resize_as(Tensor self, Tensor the_template, {}) -> Tensor", kFormat), resize,
      "the_template=t(2, 5)");

  add(
      ops, "sym_stride.int(Tensor self, int dim) -> SymInt",
      [](Tensor x, const Layout& layout, Arguments& arguments) {
        require(x.rank() > 0, "a tensor of rank 0 has no stride");
        return x.number(layout.strides().at(x.axis(argument<int64_t>(arguments, 1))));
      },
      "dim=0");
  add(
      ops, "sym_storage_offset(Tensor self) -> SymInt",
      [](Tensor x, const Layout& layout, Arguments&) { return x.number(layout.offset()); }, "");
  add(
      ops,
      "sym_is_contiguous(Tensor self, MemoryFormat memory_format=contiguous_format) -> SymBool",
      [](Tensor x, const Layout& layout, Arguments& arguments) {
        return Tensor::number(x.graph(), layout.is_in(memory_format(arguments, 1)), DType::Bool);
      },
      "");
}

}  // namespace wootz::ops
