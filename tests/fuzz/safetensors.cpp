#include "tensor_files/safetensors.h"

#include <cstring>

#include "fuzzing.h"
#include "tensor_files/zip_reader.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  const Buffer file = file_of(data, size);
  const auto parse = [&] {
    for (const NamedTensor& entry : parse_safetensors(file, "file")) entry.tensor.copy();
  };
  accept_or_refuse(parse);
  // Most mutations change the header's length, so it gets a second try with the right one.
  const size_t last_brace = as_text(file).rfind('}');
  if (last_brace == std::string_view::npos || last_brace < sizeof(uint64_t)) return 0;
  const uint64_t length = last_brace + 1 - sizeof(uint64_t);
  std::memcpy(file.data(), &length, sizeof(length));
  return accept_or_refuse(parse);
}
