#include "fuzzing.h"
#include "tensor_files/max_checkpoint.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  return accept_or_refuse([&] { parse_max_checkpoint(file_of(data, size), "file").tensor.copy(); });
}
