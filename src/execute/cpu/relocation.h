// The ELF relocations that kernels use, for each architecture.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace wootz {

enum class Relocated : uint8_t { Done, Unsupported, CutShort, OutOfRange };

/// Makes the start of `place`, which is at its final address, refer to `address`. `machine` and
/// `type` are ELF's numbers.
Relocated relocate(uint16_t machine, uint32_t type, std::span<std::byte> place, uint64_t address);

}  // namespace wootz
