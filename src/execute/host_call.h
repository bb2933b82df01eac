// Functions of the host that a Program calls by name.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "device/buffer.h"
#include "device/device.h"
#include "execute/operator_schema.h"

namespace wootz {

/// Built in. It takes nothing, and gives an int64[2] from the generator of the model's device.
inline constexpr std::string_view kDrawSeed = "wootz::draw_seed";

/// Blocks until a started call is complete, and throws if it failed. Empty if it is complete now.
using HostCallWait = std::function<void()>;

/// Reads `arguments` and fills `results`, whose memory is valid until the wait returns.
using HostFunction =
    std::function<HostCallWait(std::span<const Buffer> arguments, std::span<const Buffer> results)>;

struct HostCallee {
  HostFunction function;
  std::optional<OperatorSchema> schema;
  /// A Program on this device passes its tensors where they are, for work on the current stream.
  /// Numbers, and all that any other Program passes, are in host memory.
  std::optional<Device> device;
};

/// The importer turns a user's operator into a call of `function`. It replaces any of that name; an
/// empty one removes it. Programs look a name up each time that they call it, so they may be loaded
/// first.
void register_operator(const OperatorSchema& schema, HostFunction function,
                       std::optional<Device> device = {});
/// The text of the schema that is registered under a name such as "mylib.scale.default".
std::optional<std::string> find_operator_schema(const std::string& name);

/// What a Program on `caller` reaches by that name. Throws if nothing has it.
std::shared_ptr<const HostCallee> find_host_callee(const std::string& name, const Device& caller);
/// Calls it for a Program on the CPU.
HostCallWait start_host_call(const std::string& name, std::span<const Buffer> arguments,
                             std::span<const Buffer> results);

}  // namespace wootz
