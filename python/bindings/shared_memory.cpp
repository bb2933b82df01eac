// What `wootz.multiprocessing` needs to send a shared Buffer without its contents.
#include "device/shared_memory.h"

#include <nanobind/stl/optional.h>

#include "conversions.h"
#include "device/storage.h"
#include "owners.h"

namespace wootz::python {
namespace {

nb::tuple locate(const Buffer& buffer) {
  const SharedSegment* segment = buffer.storage()->segment();
  if (segment == nullptr) fail(ErrorKind::Value, "the Buffer is not in shared memory");
  without_gil([&] { buffer.synchronize(); });
  return nb::make_tuple(segment->id(), segment->descriptor(), buffer.bit_offset());
}

Buffer view(const Buffer& buffer, int64_t bit_offset, DType dtype, nb::handle shape,
            nb::handle strides) {
  return {buffer.storage(), bit_offset, dtype, to_sizes(shape, "a shape"),
          to_sizes(strides, "strides")};
}

}  // namespace

void bind_shared_memory(nb::module_& module) {
  module.def("locate_shared", locate,
             "The segment's id and descriptor, and the offset in bits, once queued work is done.");
  module.def("open_shared", open_shared_memory, ReleaseGil());
  module.def("find_shared", find_shared_memory);
  module.def("view_of_storage", view);
}

}  // namespace wootz::python
