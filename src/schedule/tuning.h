// The choices that a template's cost model makes, and that a measurement may overrule.
#pragma once

#include <array>
#include <cstdint>

namespace wootz {

/// On a GPU, Depth is that of a slab in group memory, and Block is how many groups share a sum.
enum class Knob : uint8_t {
  Tile,   // the shape of the tile that is held in registers
  Depth,  // how much of a sum is done at once, for the first-level cache
  Block,  // how many rows share what is loaded, for the second-level cache
};
inline constexpr std::array kKnobs = {Knob::Tile, Knob::Depth, Knob::Block};
/// Setting 0 is the cost model's choice.
inline constexpr int kSettingsOfAKnob = 3;

struct Tuning {
  std::array<uint8_t, kKnobs.size()> settings{};

  uint8_t& operator[](Knob knob) { return settings[static_cast<size_t>(knob)]; }
  int operator[](Knob knob) const { return settings[static_cast<size_t>(knob)]; }
  /// The cost model's `size`, or half or twice that.
  int64_t scale(Knob knob, int64_t size) const {
    return std::array{size, (size + 1) / 2, size * 2}[(*this)[knob]];
  }
};

}  // namespace wootz
