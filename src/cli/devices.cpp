#include "api/text.h"
#include "base/format.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "drivers/registry.h"

namespace wootz::cli {

void list_devices(const Request& request) {
  const std::vector<Device> devices = all_devices();
  std::vector<MissingDeviceKind> missing;
  for (const std::string& kind : device_kinds()) {
    const ProbeResult probed = probe_devices(kind);
    if (probed.devices.empty()) missing.push_back({kind, probed.why_none});
  }
  if (request.json) return print(as_json(devices, missing));
  std::vector<TableRow> rows;
  for (const Device& device : devices) {
    rows.push_back(
        {to_string(device), format_bytes(device.recommended_max_memory()), device.name()});
  }
  for (const auto& [kind, reason] : missing) rows.push_back({kind, "none", reason});
  print(format_table(rows, "<><"));
}

}  // namespace wootz::cli
