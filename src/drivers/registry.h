// Finds devices by kind and number. A kind's driver is not touched until the kind is asked about.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/backend.h"
#include "device/device.h"

namespace wootz {

/// Gives a Backend for each device of a kind, or throws an Error that says why there is none. It is
/// called at most once.
using DeviceProbe = std::function<std::vector<std::unique_ptr<Backend>>()>;

/// `kind` is new, and made of lower-case letters, digits and underscores.
void register_device_kind(const std::string& kind, DeviceProbe probe);
/// In the order of registration, which starts with "cpu", "cuda" and "opencl".
std::vector<std::string> device_kinds();

struct ProbeResult {
  std::vector<Device> devices;
  std::string why_none;  // empty if there are devices
};

/// An unknown kind has no devices either.
ProbeResult probe_devices(std::string_view kind);
std::vector<Device> all_devices();

/// Takes "kind", "kind:index", or "auto" for the first GPU that runs models, or else the CPU. A
/// device that the CPU emulates is no GPU.
Device find_device(std::string_view name);

/// The first `count` devices of a kind, or all of them for -1.
std::vector<Device> first_devices(std::string_view kind, int64_t count);
std::vector<Device> listed_devices(std::string_view kind, std::span<const int64_t> indices);
/// Takes a count, or "auto" for all, or indices if there is a comma: "2", "-1", "0,2", "1,".
std::vector<Device> parse_devices(std::string_view kind, std::string_view spec);

}  // namespace wootz
