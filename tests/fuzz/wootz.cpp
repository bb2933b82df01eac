// The .wootz file, from its header to loaded code for each of its targets. No code is called.
#include "execute/cpu/loaded_code.h"
#include "formats/wootz_file.h"
#include "fuzzing.h"
#include "model/model.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wootz;
  const Buffer bytes = file_of(data, size);
  reseal_wootz_file(bytes.bytes());
  return accept_or_refuse([&] {
    const WootzFile file(bytes, "file");
    file.targets();
    accept_or_refuse([&] { file.verify_weights(); });
    accept_or_refuse([&] { Model(file.read_best(), /*threads=*/1, {}); });
    for (const Method& method : file.read()) {
      for (const Program& program : method.programs) {
        if (!program.target.is_gpu())
          LoadedCode(program.kernels, program.target.cpu().architecture);
      }
    }
  });
}
