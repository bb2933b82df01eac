// What every function of the C API does with exceptions, pointers and tensors.
#pragma once

#include <wootz/wootz.h>

#include <bit>
#include <memory>
#include <string_view>

#include "device/buffer.h"
#include "device/stream.h"
#include "drivers/dlpack.h"

struct wootz_buffer {
  explicit wootz_buffer(wootz::Buffer from);
  wootz_buffer(const wootz_buffer&) = delete;
  wootz_buffer& operator=(const wootz_buffer&) = delete;

  const wootz::Buffer buffer;
  const wootz_tensor tensor;
};

struct wootz_stream {
  wootz::Stream stream;
};

namespace wootz::capi {

/// Makes what reporting an error needs of the thread, while there is still memory for it.
void prepare_thread() noexcept;
/// Keeps the message of the exception that is being handled, for `wootz_last_error`.
wootz_status note_failure() noexcept;

template <class Work>
wootz_status guarded(const Work& work) noexcept {
  try {
    work();
    return WOOTZ_OK;
  } catch (...) {
    return note_failure();
  }
}

[[noreturn]] void refuse_null(std::string_view parameter);

/// `pointer`, which may be null only if it points to no items.
template <class T>
T* required(T* pointer, std::string_view parameter, size_t items = 1) {
  if (pointer == nullptr && items > 0) refuse_null(parameter);
  return pointer;
}

/// Gives the caller the new handle that `make` returns.
template <class Handle, class Make>
wootz_status hand_out(Handle** result, const Make& make) noexcept {
  prepare_thread();
  return guarded([&] {
    required(result, "result");
    *result = make();
  });
}

/// `least` is the size of the struct in the release that first had it.
void check_struct_size(std::string_view type, size_t size, size_t least);
void copy_known_fields(const void* given, size_t given_size, void* known, size_t known_size);

/// The caller's struct may be of an earlier or a later version. Fields that it lacks are 0.
template <class Struct>
Struct known_fields(const Struct& given, std::string_view type, size_t least) {
  check_struct_size(type, given.struct_size, least);
  Struct known{};
  copy_known_fields(&given, given.struct_size, &known, sizeof(known));
  return known;
}

/// Calls `release`, if there is one, once the result and its copies are gone.
std::shared_ptr<void> owner_of(void* context, wootz_release release);

inline DType dtype_from_c(wootz_dtype dtype) {
  return dlpack::dtype_of(std::bit_cast<dlpack::DataType>(dtype));
}
inline wootz_dtype dtype_to_c(DType dtype) {
  return std::bit_cast<wootz_dtype>(dlpack::type_of(dtype));
}
/// It points into the Buffer.
wootz_tensor describe(const Buffer& buffer);

}  // namespace wootz::capi
