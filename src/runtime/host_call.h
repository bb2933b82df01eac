// Functions of the host that a Program calls by name.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/buffer.h"

namespace wootz {

struct OperatorSchema;

/// Built in. It takes nothing, and gives an int64[2] from the CPU's generator.
inline constexpr std::string_view kDrawSeed = "wootz::draw_seed";

/// Blocks until a started call is complete, and throws if it failed. Empty if it is complete now.
using HostCallWait = std::function<void()>;

/// Reads `arguments` and fills `results`, whose memory is valid until the wait returns.
using HostFunction =
    std::function<HostCallWait(std::span<const Buffer> arguments, std::span<const Buffer> results)>;

/// Replaces any function of that name; an empty one removes it. Programs look a name up each time
/// that they call it, so they may be loaded first.
void register_host_function(const std::string& name, HostFunction function);

/// The same for a user's operator, which the importer then turns into a call of `function`.
void register_operator(const OperatorSchema& schema, HostFunction function);
/// The text of the schema that is registered under a name such as "mylib.scale.default".
std::optional<std::string> find_operator_schema(const std::string& name);

HostCallWait start_host_call(const std::string& name, std::span<const Buffer> arguments,
                             std::span<const Buffer> results);

}  // namespace wootz
