// What a `.pt2` file says about its program, as plain data. Nothing here has been lowered yet.
#pragma once

#include <complex>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "aten/eager_release.h"
#include "base/dtype.h"
#include "base/sym.h"
#include "program/signature.h"

namespace wootz::pt2 {

/// For errors. tests/data has a file from each end of the range.
inline constexpr std::string_view kVersionsRead = "Wootz reads what PyTorch 2.9 to 2.16 save";

inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;
/// For containers, subgraphs and expressions.
inline constexpr int kMaxNesting = 64;
/// Of the JSON that describes a program. A language model of 100 layers takes some 20 MB.
inline constexpr size_t kMaxJsonBytes = size_t{128} << 20;
/// In a program and all of its subgraphs.
inline constexpr size_t kMaxOperators = 100'000;
/// What those operators are lowered to, with every recurrence unrolled.
inline constexpr size_t kMaxPrimitives = 1'000'000;

struct Size {
  /// The size, or what it was in the example inputs. A size that depends on data has none.
  std::optional<int64_t> hint;
  /// In SymPy's constructor form. Empty for a fixed size.
  std::string expression;

  bool operator==(const Size&) const = default;
};

struct TensorMeta {
  /// Empty for a dtype that Wootz has no name for.
  std::optional<DType> dtype;
  std::vector<Size> sizes;
  std::vector<Size> strides;
  Size storage_offset;
  bool is_dense = true;  // as opposed to sparse
  /// Where it was in the trace, such as "cuda:0". Tensors on two devices share no memory.
  std::string device;

  bool operator==(const TensorMeta&) const = default;
};

/// A value that an input or a node of the same graph defines.
struct Reference {
  enum class Kind : uint8_t { Tensor, Int, Bool, Float };
  Kind kind = Kind::Tensor;
  std::string name;
};

/// A kind of argument that Wootz cannot represent, such as a custom object.
struct Foreign {
  std::string kind;
};

/// An integer of 2^63 or more, which operators take as a uint64.
struct LargeInteger {
  uint64_t value = 0;
};

struct Graph;

struct Argument {
  std::variant<Literal, Reference, DType, LargeInteger, std::complex<double>, std::vector<Argument>,
               std::shared_ptr<const Graph>, Foreign>
      value;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
};

/// Calls `visit` with each Reference in an argument, which may be a list.
template <class Visit>
void for_each_reference(const Argument& argument, const Visit& visit) {
  if (const auto* named = argument.as<Reference>()) visit(*named);
  if (const auto* list = argument.as<std::vector<Argument>>()) {
    for (const Argument& item : *list) for_each_reference(item, visit);
  }
}

struct NamedArgument {
  std::string name;
  Argument argument;
};

struct Node {
  /// Such as "aten.add.Tensor", "higher_order.cond" or "_operator.mul".
  std::string target;
  std::vector<NamedArgument> inputs;
  /// A list of results has been flattened.
  std::vector<Argument> outputs;
  std::string module_path;
  /// The function of `torch` whose call it came from, if recorded, as "flatten_1;method.flatten".
  std::string function;

  /// What it passes for a parameter, or None.
  const Argument& passed(std::string_view parameter) const;
};

struct Graph {
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<Node> nodes;
  std::unordered_map<std::string, TensorMeta> tensors;
  std::unordered_map<std::string, Size> integers;
};

struct InputSpec {
  enum class Kind : uint8_t { User, Stored, Token };
  Kind kind = Kind::User;
  /// The qualified name of a parameter, buffer or constant.
  std::string target;
};

struct OutputSpec {
  enum class Kind : uint8_t { User, InputMutation, StoredMutation, Token };
  Kind kind = Kind::User;
  /// The input, or the qualified name of the tensor, that takes this value.
  std::string target;
};

struct ExportedProgram {
  Graph graph;
  /// One for each of the graph's inputs, and of its outputs.
  std::vector<InputSpec> input_specs;
  std::vector<OutputSpec> output_specs;
  /// Each leaf is a Tensor whose slot counts the user's inputs, or outputs. It has no state.
  Signature signature;
  std::unordered_map<std::string, Range> ranges;
  /// What the user called each symbol, where `wootz.compile` made the file.
  std::unordered_map<std::string, std::string> size_names;
  /// Conditions on the inputs, as Python source.
  std::vector<std::string> guards;
  /// Of the PyTorch that traced it.
  ops::Release release;
};

/// Where a parameter, buffer or constant is stored.
struct Payload {
  std::string entry;
  bool is_pickled = false;
  TensorMeta meta;
};
using Payloads = std::unordered_map<std::string, Payload>;

/// Text that is not what PyTorch writes raises a Value error; that of a newer PyTorch is read as
/// far as it is understood, and otherwise raises NotImplemented.
ExportedProgram parse_program(std::string_view json);
Payloads parse_payloads(std::string_view json);

}  // namespace wootz::pt2
