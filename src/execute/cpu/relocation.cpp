#include "execute/cpu/relocation.h"

#include <elf.h>

#include <cstring>

namespace wootz {
namespace {

using Place = std::span<std::byte>;

bool fits(int64_t value, int bits) { return value >> (bits - 1) == 0 || value >> (bits - 1) == -1; }

uint64_t address_of(Place place) { return reinterpret_cast<uintptr_t>(place.data()); }

int64_t distance(Place place, uint64_t address) {
  return static_cast<int64_t>(address - address_of(place));
}

template <class Integer>
Relocated store(Place place, Integer value) {
  if (place.size() < sizeof(value)) return Relocated::CutShort;
  std::memcpy(place.data(), &value, sizeof(value));
  return Relocated::Done;
}

Relocated store_short_distance(Place place, uint64_t address) {
  if (!fits(distance(place, address), 32)) return Relocated::OutOfRange;
  return store(place, static_cast<int32_t>(distance(place, address)));
}

Relocated relocate_x86(uint32_t type, Place place, uint64_t address) {
  switch (type) {
    case R_X86_64_64: return store(place, address);
    case R_X86_64_PC64: return store(place, distance(place, address));
    case R_X86_64_PC32:
    case R_X86_64_PLT32: return store_short_distance(place, address);
    default: return Relocated::Unsupported;
  }
}

/// Replaces `bits` bits of an instruction, from `position` up.
Relocated set_field(Place place, int position, int bits, uint64_t value) {
  uint32_t instruction = 0;
  if (place.size() < sizeof(instruction)) return Relocated::CutShort;
  std::memcpy(&instruction, place.data(), sizeof(instruction));
  const uint32_t mask = ((uint32_t{1} << bits) - 1) << position;
  return store(place, (instruction & ~mask) | (static_cast<uint32_t>(value) << position & mask));
}

/// ADRP gives the 4 KiB page of an address, whatever the size of the system's own pages.
Relocated set_page(Place place, uint64_t address) {
  const auto pages = static_cast<int64_t>((address >> 12) - (address_of(place) >> 12));
  if (!fits(pages, 21)) return Relocated::OutOfRange;
  const Relocated low = set_field(place, 29, 2, pages);
  return low == Relocated::Done ? set_field(place, 5, 19, pages >> 2) : low;
}

/// The instruction after it adds the rest, which it counts in units of what it loads.
Relocated set_page_offset(Place place, uint64_t address, uint64_t unit) {
  if (address % unit != 0) return Relocated::OutOfRange;
  return set_field(place, 10, 12, address % 4096 / unit);
}

Relocated set_branch(Place place, uint64_t address) {
  const int64_t bytes = distance(place, address);
  if (bytes % 4 != 0 || !fits(bytes, 28)) return Relocated::OutOfRange;
  return set_field(place, 0, 26, bytes / 4);
}

Relocated relocate_arm(uint32_t type, Place place, uint64_t address) {
  switch (type) {
    case R_AARCH64_ABS64: return store(place, address);
    case R_AARCH64_PREL64: return store(place, distance(place, address));
    case R_AARCH64_PREL32: return store_short_distance(place, address);
    case R_AARCH64_ADR_PREL_PG_HI21: return set_page(place, address);
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return set_page_offset(place, address, 1);
    case R_AARCH64_LDST16_ABS_LO12_NC: return set_page_offset(place, address, 2);
    case R_AARCH64_LDST32_ABS_LO12_NC: return set_page_offset(place, address, 4);
    case R_AARCH64_LDST64_ABS_LO12_NC: return set_page_offset(place, address, 8);
    case R_AARCH64_LDST128_ABS_LO12_NC: return set_page_offset(place, address, 16);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return set_branch(place, address);
    default: return Relocated::Unsupported;
  }
}

}  // namespace

Relocated relocate(uint16_t machine, uint32_t type, std::span<std::byte> place, uint64_t address) {
  return machine == EM_AARCH64 ? relocate_arm(type, place, address)
                               : relocate_x86(type, place, address);
}

}  // namespace wootz
