// What kernels take. The driver knows only the sizes of parameters, so their types come from C++'s
// mangled names. Parameters are named by their numbers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "device/device_code.h"

namespace wootz::cuda {

struct Declaration {
  std::string symbol;
  std::string name;
  /// A kernel that uses `extern __shared__` memory has its size as one more.
  std::vector<KernelParameter> parameters;
};

/// The parameters are untyped, unless the symbol is mangled.
Declaration declare_kernel(const std::string& symbol, const std::vector<int64_t>& parameter_bytes);
/// The kernels of PTX that a compiler or the driver has accepted.
std::vector<Declaration> declarations_in_ptx(std::string_view ptx);

/// Source to compile after the kernels' own. It has a kernel for each `extern "C"` one, whose
/// mangled name holds that one's types. Empty if there is nothing to learn.
std::string type_probes(const std::vector<Declaration>& declarations);
void take_types_from_probes(std::vector<Declaration>& declarations, std::string_view probe_ptx);

std::string to_text(const std::vector<Declaration>& declarations);
std::vector<Declaration> parse_declarations(std::string_view text);

}  // namespace wootz::cuda
