// Both .npy and .npz, whose entries may be compressed.
#include "tensor_files/npy.h"

#include "fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  return accept_or_refuse([&] {
    const Buffer file = file_of(data, size);
    if (has_npy_magic(file)) {
      parse_npy(file, "file").copy();
      return;
    }
    for (const NamedTensor& entry : parse_npz(file, "file").tensors) entry.tensor.copy();
  });
}
