// The loader of kernels, for both architectures. The code is mapped and relocated, but never
// called.
#include <span>

#include "execute/cpu/loaded_code.h"
#include "fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  const auto bytes = std::as_bytes(std::span(data, size));
  const Kernel kernel{"kernel", {bytes.begin(), bytes.end()}};
  accept_or_refuse([&] { LoadedCode({&kernel, 1}, Architecture::X86_64); });
  return accept_or_refuse([&] { LoadedCode({&kernel, 1}, Architecture::AArch64); });
}
