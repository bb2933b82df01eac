#pragma once

#include <cstdint>

namespace wootz {

/// Folds `value` into `seed`. The same in every process, so orders built on it are reproducible.
constexpr uint64_t hash_mix(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ (value + 0x9e3779b97f4a7c15U + (seed << 6))) * 0xd6e8feb86659fd93U;
  return mixed ^ (mixed >> 32);
}

}  // namespace wootz
