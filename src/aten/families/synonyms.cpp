// Operators that are another one under a second name, or with an argument filled in.
#include <algorithm>
#include <string>

#include "aten/call.h"
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

/// Passes on the arguments in their order.
Operator& declare_synonym(Family& ops, std::string_view schema, std::string_view original,
                          std::string_view samples = "") {
  return ops.declare(
      schema, Compute::AsGiven,
      [name = format("aten.{}", original)](GraphBuilder& graph, Arguments& arguments) {
        return call(graph, name, arguments);
      },
      samples);
}

template <int Axis>
Tensors split_along(Tensor x, std::string_view overload, const Argument& where_at) {
  require(x.rank() > (Axis == 2 ? 2 : 1 - Axis), "the tensor has too few axes");
  return call(x.graph(), format("aten.tensor_split.{}", overload),
              {{x}, where_at, {Tensor(std::min(Axis, x.rank() - 1))}});
}

template <int Axis>
void declare_split(Family& ops, std::string_view name) {
  ops.add(
      format("{}.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]", name),
      [](Tensor x, int64_t count) { return split_along<Axis>(x, "sections", {Tensor(count)}); },
      "t(4, 6, 2), 2");
  ops.add(
      format("{}.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]", name),
      [](Tensor x, const Ints& at) { return split_along<Axis>(x, "indices", list_argument(at)); },
      "t(4, 6, 2), [1, 3]");
}

}  // namespace

void declare_synonyms(Family& ops) {
  declare_synonym(ops, "special_logit(Tensor self, float? eps=None) -> Tensor", "logit.default",
                  "t(3, 19, low=0, high=1)");
  declare_synonym(ops, "special_round(Tensor self, *, int decimals=0) -> Tensor", "round.decimals");
  declare_synonym(ops, "special_logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
                  "logsumexp.default", "dim=[1]");
  declare_synonym(ops, "special_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                  "softmax.int");
  declare_synonym(ops,
                  "special_log_softmax(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
                  "log_softmax.int");
  for (const char* schema : {"special_xlogy(Tensor self, Tensor other) -> Tensor",
                             "special_xlogy.self_scalar(Scalar self, Tensor other) -> Tensor",
                             "special_xlogy.other_scalar(Tensor self, Scalar other) -> Tensor",
                             "xlogy.Scalar_Self(Scalar self, Tensor other) -> Tensor",
                             "xlogy.Scalar_Other(Tensor self, Scalar other) -> Tensor"}) {
    declare_synonym(ops, schema, "xlogy.Tensor");
  }
  constexpr auto kMembership = "*, bool assume_unique=False, bool invert=False) -> Tensor";
  declare_synonym(
      ops, format("isin.Tensor_Scalar(Tensor elements, Scalar test_element, {}", kMembership),
      "isin.Tensor_Tensor")
      .with(Trait::Compares);
  declare_synonym(
      ops, format("isin.Scalar_Tensor(Scalar element, Tensor test_elements, {}", kMembership),
      "isin.Tensor_Tensor")
      .with(Trait::Compares);
  declare_synonym(ops,
                  "divide.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
                  "div.Tensor_mode", "other=nonzero(19), rounding_mode='floor'")
      .with(Complex::AsWritten);
  declare_synonym(ops, "ger(Tensor self, Tensor vec2) -> Tensor", "outer.default", "t(3), t(19)");
  declare_synonym(ops, "vdot(Tensor self, Tensor other) -> Tensor", "dot.default", "t(19), t(19)")
      .with(Complex::ConjugatedProduct);
  declare_synonym(ops, "row_stack(Tensor[] tensors) -> Tensor", "vstack.default",
                  "[t(5), t(2, 5)]");
  declare_synonym(
      ops, "linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
      "diagonal.default", "t(2, 3, 4), offset=1");
  declare_synonym(ops,
                  "moveaxis.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
                  "movedim.intlist", "t(2, 3, 4), [0], [2]");
  declare_split<0>(ops, "vsplit");
  declare_split<1>(ops, "hsplit");
  declare_split<2>(ops, "dsplit");
}

}  // namespace wootz::ops
