#include "import/pt2/variable.h"

#include <algorithm>

#include "tensor/complex.h"
#include "tensor/elementwise.h"

namespace wootz::pt2 {
namespace {

using ops::Tensor;

constexpr std::string_view kReinterpreted =
    "memory that is also viewed as another dtype, or conjugated, is written to";

/// A size that depends on data stands for one that is neither 0 nor 1.
int64_t example(const Size& size) { return size.hint.value_or(2); }

}  // namespace

Variable::Variable(Tensor value, const TensorMeta* layout)
    : elements_(ops::as_real(value)), dtype_(value.dtype()) {
  memory_ = std::make_shared<Memory>(Memory{elements_, layout});
  position_ = coordinates(elements_.shape());
}

Tensor Variable::read() {
  ops::support_only(!memory_->original || memory_->original_version == memory_->original->version,
                    "{}", kReinterpreted);
  kinship_.note_read();
  if (std::exchange(version_, memory_->version) != memory_->version) {
    elements_ = memory_->value.view(elements_.shape(), position_);
  }
  return ops::from_real(elements_, dtype_);
}

void Variable::write(Tensor value) {
  ops::support_only(memory_->original == nullptr, "{}", kReinterpreted);
  ops::require(!elements_.is_number(), "a number cannot be written to");
  const Shape& shape = elements_.shape();
  const Tensor base = memory_->value;
  elements_ = ops::as_real(
      value.to(dtype_).broadcast_to({shape.begin(), shape.end() - (is_complex(dtype_) ? 1 : 0)}));
  const bool is_reshape = elements_.numel() == base.numel() &&
                          linearize(position_, contiguous_strides(base.shape())) ==
                              linearize(coordinates(shape), contiguous_strides(shape));
  memory_->value =
      is_reshape
          ? elements_.reshape(base.shape())
          : base.wrap(base.graph().scatter(base.value(), elements_.value(), {}, {position_}));
  version_ = ++memory_->version;
  kinship_.note_write();
}

std::vector<Variable> Variable::aliases(
    const ops::Tensors& results, const std::function<ops::Tensors(Tensor)>& make_views) const {
  GraphBuilder scratch;
  const Tensor base(scratch, scratch.input("", memory_->value.dtype(), memory_->value.shape()));
  const ops::Tensors views =
      make_views(ops::from_real(base.view(elements_.shape(), position_), dtype_));
  std::vector<Variable> variables;
  for (size_t i = 0; i < results.size(); ++i) {
    Variable& variable = variables.emplace_back(results[i], nullptr);
    variable.premises_ = layout_premises();
    variable.kinship_ = kinship_;
    Value node = ops::as_real(views.at(i)).value();
    const auto* view = node->as<prim::View>();
    if ((view != nullptr ? node->operands[0] : node) != base.value()) {
      // Whatever is written to lies at the start of the chain.
      variable.memory_->original = memory_->original ? memory_->original : memory_;
      variable.memory_->original_version =
          memory_->original ? memory_->original_version : memory_->version;
      continue;
    }
    if (view != nullptr) variable.position_ = view->position;
    for (const Sym& place : variable.position_) ops::require_short(place);
    variable.memory_ = memory_;
    variable.version_ = memory_->version;
  }
  return variables;
}

Variable Variable::storage() const {
  const TensorMeta* layout = memory_->layout;
  const auto require_dense = [](bool holds) {
    ops::support_only(holds, "the tensor's storage has gaps or overlaps");
  };
  require_dense(layout != nullptr && layout->storage_offset.hint == 0);
  const int rank = memory_->value.rank() - (is_complex(layout->dtype.value_or(dtype_)) ? 1 : 0);
  require_dense(std::ssize(layout->strides) == rank);
  ops::Axes order = ops::axis_range(0, rank);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int d) { return example(layout->strides[d]); });
  int64_t expected = 1;
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    require_dense(example(layout->sizes[*d]) == 1 || layout->strides[*d].hint == expected);
    expected *= example(layout->sizes[*d]);
  }
  Variable whole(memory_->value, layout);
  whole.memory_ = memory_;
  whole.premises_ = premises_;
  whole.kinship_ = kinship_;
  if (rank < memory_->value.rank()) order.push_back(rank);
  const auto flatten = [&](Tensor x) {
    x = x.permute(order);
    return ops::Tensors{is_complex(dtype_)
                            ? ops::as_complex(x.reshape({floor_div(x.numel(), 2), 2}))
                            : x.flatten()};
  };
  return whole.aliases(flatten(memory_->value), flatten)[0];
}

}  // namespace wootz::pt2
