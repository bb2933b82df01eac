// How a model's own arguments and results map to the flat inputs and outputs of its Program.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "device/buffer.h"
#include "program/layout_rule.h"

namespace wootz {

/// A Python value fixed at export. `monostate` is None.
using Literal = std::variant<std::monostate, bool, int64_t, double, std::string>;

struct Tree {
  enum class Kind : uint8_t {
    Tensor,      // the Program's input or output `slot`
    Number,      // a Python number that varies, carried as the rank-0 tensor `slot`
    Constant,    // `value`; as an argument it must be passed again
    Tuple,       // `children`
    List,        // `children`
    Dict,        // `keys` and `children`
    NamedTuple,  // `type_name`, `keys` and `children`
    Object,      // a library's container such as ModelOutput: `type_name`, `keys`, `children`
  };

  Kind kind = Kind::Constant;
  int slot = -1;
  Literal value;
  std::string type_name;
  std::vector<Literal> keys;
  std::vector<Tree> children;
};

struct Parameter {
  std::string name;
  Tree tree;
};

/// A buffer that the model mutates.
struct StateSpec {
  std::string name;  // qualified, such as "cache.keys"
  int slot = 0;      // the Program's input that takes it
  Buffer initial;    // contiguous, and independent of the model's file
};

/// Something that is saved with a method and means nothing to it, such as a tokenizer.
struct Attachment {
  std::string name;
  Buffer data;
};

struct Signature {
  /// In the order of export. The first `positional_count` were passed by position; all may be
  /// passed by name.
  std::vector<Parameter> parameters;
  int positional_count = 0;
  Tree result;
  /// State comes after the user's inputs.
  std::vector<StateSpec> state;
  std::vector<LayoutRule> layout_rules;
  std::vector<Attachment> attachments;
};

}  // namespace wootz
