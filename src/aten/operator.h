// An operator, and how a family declares one.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "aten/argument.h"
#include "aten/schema.h"

namespace wootz::ops {

/// What is done to the dtypes around a lowering.
enum class Compute : uint8_t {
  AsGiven,
  /// The tensors take the result type of all tensors and Scalars; a half type computes in float32.
  Promoted,
  /// As `Promoted`, but integers and bools give the default dtype.
  Floating,
  /// Each half tensor computes in float32, and float results take the dtype of the first float.
  Widened,
  /// As `Widened`, and autocast lowers the precision of its operands.
  Contraction,
};

/// Whether the results share memory with the first argument in eager PyTorch.
enum class Aliasing : uint8_t {
  Never,
  Always,
  /// As `reshape`, `contiguous` and `to`: unless strides, dtype or `copy=True` demand a copy.
  UnlessCopied,
  /// As `dropout`: if the lowering gives its first argument back as it is. Or, as
  /// `broadcast_tensors`, where it gives a view of each of its `tensors`.
  IfUnchanged,
  /// As `as_strided`: the lowering gets the whole storage, flat, in place of its first argument.
  Storage,
};

struct NamedArgument {
  std::string_view name;
  Argument argument;
};

struct Operator {
  std::string family;
  std::string declaration;
  Schema schema;
  Compute compute = Compute::AsGiven;
  Aliasing aliasing = Aliasing::Never;
  /// Calls to test it with, separated by ";". See docs/operators.md.
  std::string samples;
  std::function<Tensors(GraphBuilder&, Arguments&)> lowering;

  /// Whether the arguments have the schema's names and types, and leave out only defaults.
  bool accepts(std::span<const NamedArgument> given) const;
  /// One argument for each parameter of the schema.
  Arguments bind(GraphBuilder& graph, std::span<const NamedArgument> given) const;
  /// Appends the operator to `graph`. Lists among the results are flattened. Errors, and checks
  /// that fail later, name the operator.
  Tensors lower(GraphBuilder& graph, Arguments& arguments) const;

  Operator& aliases(Aliasing rule) {
    aliasing = rule;
    return *this;
  }
};

/// A lowering is a function, or a lambda without captures, that returns a Tensor, Tensors or
/// nothing. Its parameters are the schema's, as any type that `unpack` knows; it may leave out the
/// last ones. One that is given no tensor takes a `GraphBuilder&` before them.
class Family {
 public:
  Family(std::string_view name, std::deque<Operator>& operators)
      : name_(name), operators_(operators) {}

  template <class Lowering>
  Operator& add(std::string_view schema, Compute compute, Lowering lowering,
                std::string_view samples = "") {
    return declare(schema, compute, adapt(+lowering), samples);
  }
  template <class Lowering>
    requires(!std::is_same_v<Lowering, Compute>)
  Operator& add(std::string_view schema, Lowering lowering, std::string_view samples = "") {
    return add(schema, Compute::AsGiven, lowering, samples);
  }

  using Erased = decltype(Operator::lowering);
  /// For a lowering that unpacks its own arguments.
  Operator& declare(std::string_view schema, Compute compute, Erased lowering,
                    std::string_view samples);

 private:
  template <class... Parameters, class Call>
  static Tensors invoke(Arguments& arguments, const Call& call) {
    WOOTZ_ASSERT(sizeof...(Parameters) <= arguments.size());
    const auto unpacked = [&]<size_t... I>(std::index_sequence<I...>) {
      return call(unpack(arguments[I], As<std::remove_cvref_t<Parameters>>())...);
    };
    const std::index_sequence_for<Parameters...> indices;
    if constexpr (std::is_void_v<decltype(unpacked(indices))>) {
      unpacked(indices);
      return {};
    } else {
      return {unpacked(indices)};
    }
  }
  template <class Result, class... Parameters>
  static Erased adapt(Result (*lowering)(Parameters...)) {
    return [lowering](GraphBuilder&, Arguments& arguments) {
      return invoke<Parameters...>(arguments, lowering);
    };
  }
  template <class Result, class... Parameters>
  static Erased adapt(Result (*lowering)(GraphBuilder&, Parameters...)) {
    return [lowering](GraphBuilder& graph, Arguments& arguments) {
      return invoke<Parameters...>(
          arguments, [&](const auto&... unpacked) { return lowering(graph, unpacked...); });
    };
  }

  std::string_view name_;
  std::deque<Operator>& operators_;
};

}  // namespace wootz::ops
