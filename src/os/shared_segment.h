#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace wootz {

/// One process's descriptor and mapping of shared memory.
class SharedSegment {
 public:
  static std::shared_ptr<SharedSegment> create(std::span<const std::byte> contents);
  /// One that any process has created. `descriptor` stays the caller's.
  static std::shared_ptr<SharedSegment> open(int descriptor);

  /// Takes over `descriptor`, even if it throws.
  explicit SharedSegment(int descriptor);
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;
  ~SharedSegment();

  int descriptor() const { return descriptor_; }
  /// The same in every process.
  uint64_t id() const { return id_; }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  int descriptor_;
  uint64_t id_ = 0;
  std::span<std::byte> bytes_;
};

}  // namespace wootz
