#include "program/fault.h"

#include <string>
#include <string_view>

namespace wootz {

void raise_fault(const step::Launch& launch, int64_t position, int64_t value, int64_t limit) {
  WOOTZ_ASSERT(position >= 0 && position < std::ssize(launch.faults));
  const Fault& fault = launch.faults[position];
  std::string message = fault.message;
  const auto fill_in = [&](std::string_view name, int64_t number) {
    for (size_t at = message.find(name); at != std::string::npos; at = message.find(name)) {
      message.replace(at, name.size(), std::to_string(number));
    }
  };
  fill_in("{value}", value);
  fill_in("{limit}", limit);
  throw Error(fault.kind, message);
}

}  // namespace wootz
