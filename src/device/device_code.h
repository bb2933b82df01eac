// Kernels as a Backend supplies them. Users reach them through shader.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "device/backend.h"

namespace wootz {

struct KernelParameter {
  /// Of an `Untyped` one only the size is known, as in PTX: `dtype` is the unsigned integer of it.
  enum class Kind : uint8_t { Pointer, ConstPointer, Value, GroupMemory, Unsupported, Untyped };

  std::string name;
  Kind kind = Kind::Value;
  std::string type_name;       // as the source spells it
  std::optional<DType> dtype;  // of each lane; nothing for a type that the source defines
  int lanes = 1;
};

struct KernelInfo {
  std::string name;
  std::vector<KernelParameter> parameters;
  int64_t max_group_size = 1;
  int64_t max_group_memory = 0;  // in bytes
  /// Empty unless the source demands one.
  std::vector<int64_t> required_group_size;
};

/// The start of an allocation, the bytes of a value, or a size of group memory.
using KernelArgument = std::variant<DeviceMemory, std::vector<std::byte>, int64_t>;

struct KernelLaunch {
  int kernel = 0;
  std::vector<KernelArgument> arguments;
  std::vector<int64_t> threads;     // one to three sizes, none of them 0
  std::vector<int64_t> group_size;  // as many, or none to let the driver choose
};

/// Any thread may call it.
class DeviceCode {
 public:
  virtual ~DeviceCode() = default;

  virtual const std::vector<KernelInfo>& kernels() const = 0;
  virtual std::vector<std::byte> binary() const = 0;
  /// The arguments have been checked. `queue` came from the same Backend.
  virtual void launch(Queue& queue, const KernelLaunch& launch) = 0;
};

}  // namespace wootz
