// What the fuzzers share. A parser may accept its input or refuse it with an Error. Anything else
// is a finding: a sanitizer's report, another exception, a broken invariant, a hang or a huge heap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>

#include "base/error.h"
#include "device/buffer.h"

namespace wootz {

template <class Parse>
int accept_or_refuse(const Parse& parse) {
  try {
    parse();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
  }
  return 0;
}

/// Aligned as a mapped file is, and of the exact size, so that one byte too far is caught.
inline Buffer file_of(const uint8_t* data, size_t size) {
  constexpr std::align_val_t kAlignment{4096};
  const std::shared_ptr<void> copy(operator new(size, kAlignment),
                                   [](void* memory) { operator delete(memory, kAlignment); });
  std::copy_n(data, size, static_cast<uint8_t*>(copy.get()));
  return Buffer::wrap(copy.get(), DType::UInt8, {static_cast<int64_t>(size)}, {1}, copy);
}

}  // namespace wootz
