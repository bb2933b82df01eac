// A Program is the compiler's only product and the only thing that the runtime runs: plain data.
//
// A run has size registers, one for each symbol, and a table of regions (spans of memory).
// The inputs' shapes set the first registers; steps set the others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/origin.h"
#include "base/shape.h"
#include "device/buffer.h"
#include "target/target.h"

namespace wootz {

struct Region {
  enum class Kind : uint8_t { Input, Output, Weight, Arena };
  Kind kind = Kind::Arena;
  int index = 0;  // in the Program's inputs, outputs or weights, or the number of an arena segment
  bool operator==(const Region&) const = default;
};

struct Address {
  Region region;
  Sym byte_offset;
  bool operator==(const Address&) const = default;
};

struct TensorSpec {
  std::string name;
  DType dtype = DType::Float32;
  /// In an input, a size that is linear in one symbol not yet set (`s0`, `2*s0 + 1`) sets it, and
  /// the symbol's range is enforced. Every other size is checked.
  Shape shape;
  /// The layout that the kernels use, in elements. An input laid out otherwise is copied.
  std::vector<Sym> strides;
  /// Whether the Program writes to this input. The caller sees the writes, whatever its strides.
  bool mutated = false;
};

struct Kernel {
  std::string name;
  /// A relocatable ELF object (see kernel_abi.h), or source text for a GPU (see gpu_abi.h).
  std::vector<std::byte> code;
  /// On a GPU, the threads that work on one task.
  int group_size = 0;
};

/// What to raise when a kernel reports bad data. "{value}" and "{limit}" in the message stand for
/// the numbers that it reported.
struct Fault {
  ErrorKind kind = ErrorKind::Index;
  std::string message;
};

struct Step;
using Steps = std::vector<Step>;

namespace step {

struct Launch {
  int kernel = 0;
  std::vector<Address> buffers;
  std::vector<Sym> scalars;
  Sym tasks;  // nothing runs if there are none
  /// The fewest tasks worth a thread of their own. Below twice this the caller runs them all.
  Sym grain = 1;
  Sym scratch_bytes;
  std::vector<Fault> faults;
  /// Whether it may run together with the launch before it, and with all that that one joins.
  bool joins_previous = false;
  // For `explain` and `profile`.
  std::vector<Origin> origins;
  Sym flops;
  Sym bytes_moved;
  std::string shapes;
};

struct Copy {
  Address destination;
  Address source;
  Sym bytes;
};

struct EvaluateSize {
  int symbol = 0;
  Sym value;
};

/// Sets a size register from memory.
struct ReadScalar {
  int symbol = 0;
  Address source;
  DType dtype = DType::Int64;  // or Bool
};

/// Makes room for an output, whose shape is known by now, or for a segment of the arena.
struct Allocate {
  Region region;
  Sym bytes;
};

/// Raises, with the values of the symbols in `condition`, if it is 0.
struct Check {
  Sym condition;
  std::string message;
  ErrorKind kind = ErrorKind::Value;
};

struct If {
  Sym condition;
  Steps then_steps;
  Steps else_steps;
};

/// Runs `test`, then, for as long as `condition` is not 0, `body` and `test` again.
struct While {
  Steps test;
  Sym condition;
  Steps body;
};

struct HostTensor {
  Address address;
  TensorSpec spec;
};

/// Starts a function that the host registered by name. Its tensors stay in use until the
/// `WaitHostCall` with the same ticket.
struct StartHostCall {
  std::string function;
  std::vector<HostTensor> arguments;
  std::vector<HostTensor> results;
  int ticket = 0;
};

struct WaitHostCall {
  int ticket = 0;
};

/// Says that no later step reads an input, so that the pages of a mapped one can go.
struct Release {
  int input = 0;
};

}  // namespace step

struct Step {
  std::variant<step::Launch, step::Copy, step::EvaluateSize, step::ReadScalar, step::Allocate,
               step::Check, step::If, step::While, step::StartHostCall, step::WaitHostCall,
               step::Release>
      action;
};

struct Program {
  Target target;
  int symbol_count = 0;
  int segment_count = 0;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<Buffer> weights;
  std::vector<Kernel> kernels;
  Steps steps;
};

}  // namespace wootz
