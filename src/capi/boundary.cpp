#include "capi/boundary.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "device/storage.h"
#include "os/threads.h"

namespace wootz::capi {
namespace {

static_assert(sizeof(wootz_tensor) == sizeof(dlpack::Tensor) &&
              offsetof(wootz_tensor, ndim) == offsetof(dlpack::Tensor, rank) &&
              offsetof(wootz_tensor, strides) == offsetof(dlpack::Tensor, strides));

thread_local std::string last_message;
thread_local const char* last_error = "";

wootz_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::LinAlg:
    case ErrorKind::Value: return WOOTZ_ERROR_VALUE;
    case ErrorKind::Type: return WOOTZ_ERROR_TYPE;
    case ErrorKind::Index: return WOOTZ_ERROR_INDEX;
    case ErrorKind::Memory: return WOOTZ_ERROR_MEMORY;
    case ErrorKind::OS: return WOOTZ_ERROR_OS;
    case ErrorKind::NotImplemented: return WOOTZ_ERROR_NOT_IMPLEMENTED;
    case ErrorKind::ZeroDivision: return WOOTZ_ERROR_ZERO_DIVISION;
    case ErrorKind::Runtime: return WOOTZ_ERROR_RUNTIME;
    case ErrorKind::Internal: break;
  }
  return WOOTZ_ERROR_INTERNAL;
}

wootz_status note(wootz_status status, const char* message) noexcept {
  try {
    last_error = (last_message = message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return status;
}

}  // namespace

void prepare_thread() noexcept {
  // The first use of the message registers its destructor.
  if (claim_thread_locals()) std::ignore = last_message.empty();
}

wootz_status note_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return note(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return note(WOOTZ_ERROR_MEMORY, "out of memory");
  } catch (const std::system_error& error) {
    return note(WOOTZ_ERROR_OS, error.what());
  } catch (const std::exception& error) {
    return note(WOOTZ_ERROR_INTERNAL, error.what());
  } catch (...) {
    return note(WOOTZ_ERROR_RUNTIME, "the work was stopped by an exception of an unknown type");
  }
}

void refuse_null(std::string_view parameter) { fail(ErrorKind::Value, "{} is NULL", parameter); }

void check_struct_size(std::string_view type, size_t size, size_t least) {
  constexpr size_t kLargestStruct = 4096;  // only a `struct_size` that was never set is larger
  if (size >= least && size <= kLargestStruct) return;
  fail(ErrorKind::Value, "struct_size is {}; set it to sizeof({})", size, type);
}

void copy_known_fields(const void* given, size_t given_size, void* known, size_t known_size) {
  const size_t common = std::min(given_size, known_size);
  const auto* bytes = static_cast<const char*>(given);
  if (std::any_of(bytes + common, bytes + given_size, std::identity())) {
    fail(ErrorKind::NotImplemented, "an option is set that Wootz {} does not have", WOOTZ_VERSION);
  }
  std::memcpy(known, given, common);
}

std::shared_ptr<void> owner_of(void* context, wootz_release release) {
  if (release == nullptr) return nullptr;
  return {context, release};
}

wootz_tensor describe(const Buffer& buffer) {
  const bool on_host = buffer.in_host_memory();
  return {.data = on_host ? buffer.data() : buffer.storage()->memory().handle,
          .device = std::bit_cast<wootz_location>(dlpack::device_of(buffer)),
          .ndim = buffer.rank(),
          .dtype = dtype_to_c(buffer.dtype()),
          .shape = const_cast<int64_t*>(buffer.shape().data()),
          .strides = const_cast<int64_t*>(buffer.strides().data()),
          .byte_offset = on_host ? 0 : static_cast<uint64_t>(buffer.bit_offset() / 8)};
}

}  // namespace wootz::capi

wootz_buffer::wootz_buffer(wootz::Buffer from)
    : buffer(std::move(from)), tensor(wootz::capi::describe(buffer)) {}

const char* wootz_last_error() { return wootz::capi::last_error; }
const char* wootz_version() { return WOOTZ_VERSION; }
