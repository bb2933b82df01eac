// The `_foreach_` operators, which optimisers use: another operator for each tensor of a list.
#include "aten/call.h"
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

/// Calls `name` once for each position of the lists. Arguments that are no lists serve every call.
Tensors for_each_position(GraphBuilder& graph, std::string_view name, const Arguments& arguments) {
  std::optional<size_t> count;
  for (const Argument& argument : arguments) {
    const auto* list = argument.as<Arguments>();
    if (list == nullptr) continue;
    require(list->size() == count.value_or(list->size()), "the lists differ in length");
    count = list->size();
  }
  Tensors results;
  for (size_t i = 0; i < count.value_or(0); ++i) {
    Arguments own;
    for (const Argument& argument : arguments) {
      const auto* list = argument.as<Arguments>();
      own.push_back(list != nullptr ? (*list)[i] : argument);
    }
    results.push_back(call(graph, name, own)[0]);
  }
  return results;
}

/// `linalg_vector_norm` has `dim` and `keepdim` before its dtype.
void insert_dims(Arguments& arguments) {
  arguments.insert(arguments.end() - 1, {Argument(), Argument{Tensor(false)}});
}

}  // namespace

void declare_lists(Family& ops) {
  // `adapt` turns the arguments into those of `target`.
  const auto add = [&](std::string_view name, std::string_view parameters, std::string_view target,
                       std::string_view sample, void (*adapt)(Arguments&) = nullptr) {
    ops.declare(
        format("_foreach_{}({}) -> Tensor[]{}", name, parameters,
               name == "copy" ? " self_out" : ""),
        Compute::AsGiven,
        [target = format("aten.{}", target), adapt](GraphBuilder& graph, Arguments& arguments) {
          if (adapt != nullptr) adapt(arguments);
          return for_each_position(graph, target, arguments);
        },
        sample);
  };
  constexpr std::string_view kList = "[t(3, 19), t(5)]";
  constexpr std::string_view kPositive = "[t(3, 19, low=1), t(5, low=1)]";

  for (const char* name :
       {"abs",   "acos", "asin",  "atan",  "ceil",       "cos",    "cosh",  "erf",
        "erfc",  "exp",  "expm1", "floor", "frac",       "lgamma", "log",   "log10",
        "log1p", "log2", "max",   "neg",   "reciprocal", "round",  "rsqrt", "sigmoid",
        "sign",  "sin",  "sinh",  "sqrt",  "tan",        "tanh",   "trunc"}) {
    add(name, "Tensor[] self", format("{}.default", name), kList);
  }

  struct Binary {
    std::string_view name, with_scalar, with_tensor, options;
  };
  constexpr std::string_view kAlpha = ", *, Scalar alpha=1";
  for (const auto& [name, with_scalar, with_tensor, options] : {
           Binary{"add", "add.Scalar", "add.Tensor", kAlpha},
           Binary{"sub", "sub.Scalar", "sub.Tensor", kAlpha},
           Binary{"mul", "mul.Scalar", "mul.Tensor", ""},
           Binary{"div", "div.Scalar", "div.Tensor", ""},
           Binary{"clamp_min", "clamp_min.default", "maximum.default", ""},
           Binary{"clamp_max", "clamp_max.default", "minimum.default", ""},
           Binary{"maximum", "clamp_min.default", "maximum.default", ""},
           Binary{"minimum", "clamp_max.default", "minimum.default", ""},
       }) {
    add(format("{}.Scalar", name), "Tensor[] self, Scalar scalar", with_scalar,
        format("{}, 2", kList));
    add(format("{}.ScalarList", name), "Tensor[] self, Scalar[] scalars", with_scalar,
        format("{}, [2, -3]", kList));
    add(format("{}.List", name), format("Tensor[] self, Tensor[] other{}", options), with_tensor,
        format("{}, {}{}", kList, kPositive, options.empty() ? "" : ", alpha=2"));
    if (name == "add" || name == "mul" || name == "div") {
      add(format("{}.Tensor", name), format("Tensor[] self, Tensor other{}", options), with_tensor,
          format("{}, t(low=1)", kList));
    }
  }

  for (const char* name : {"addcmul", "addcdiv"}) {
    const std::string target = format("{}.default", name);
    const std::string lists = "Tensor[] self, Tensor[] tensor1, Tensor[] tensor2";
    const std::string sample = format("{0}, {0}, {1}", kList, kPositive);
    add(format("{}.Scalar", name), lists + ", Scalar value=1", target, sample + ", 2");
    add(format("{}.ScalarList", name), lists + ", Scalar[] scalars", target, sample + ", [2, -3]");
  }

  const std::string ends = "Tensor[] self, Tensor[] tensors1";
  add("lerp.List", ends + ", Tensor[] weights", "lerp.Tensor", format("{0}, {0}, {0}", kList));
  add("lerp.Scalar", ends + ", Scalar weight", "lerp.Scalar", format("{0}, {0}, 0.25", kList));
  add("lerp.ScalarList", ends + ", Scalar[] weight", "lerp.Scalar",
      format("{0}, {0}, [0.25, 0.75]", kList));
  add("pow.List", "Tensor[] self, Tensor[] exponent", "pow.Tensor_Tensor",
      format("{0}, {0}", kPositive));
  add("pow.Scalar", "Tensor[] self, Scalar exponent", "pow.Tensor_Scalar", format("{}, 2", kList));
  add("pow.ScalarList", "Tensor[] self, Scalar[] exponent", "pow.Tensor_Scalar",
      format("{}, [2, 3]", kList));
  add("pow.ScalarAndTensor", "Scalar self, Tensor[] exponent", "pow.Scalar",
      format("0.9, {}", kList));
  add("norm.Scalar", "Tensor[] self, Scalar ord=2, ScalarType? dtype=None",
      "linalg_vector_norm.default", format("{0}; {0}, inf", kList), insert_dims);
  add("copy", "Tensor[] self, Tensor[] src, bool non_blocking=False", "copy.default",
      format("{0}, {0}", kList));
}

}  // namespace wootz::ops
