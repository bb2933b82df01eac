// Picks a template's settings by timing them on made-up data.
#pragma once

#include "device/device.h"
#include "nest/fusion.h"
#include "os/disk_cache.h"
#include "schedule/tuning.h"
#include "target/target.h"

namespace wootz {

struct Search {
  Tuning best;
  int candidates = 1;
  int wrong = 0;  // whose answers differed from those of the cost model's choice
};

/// Whether code for `target` can be timed: a CPU's on this one, and a GPU's on `device`.
bool can_time(const Target& target, const Device& device);

/// Turns one knob after another, and keeps a setting that is clearly faster and gives the same
/// answers. It needs `can_time`, and the nest must be valid with each symbol at its hint.
Search search_tunings(const BoundNest& bound, const Target& target, const Device& device,
                      int threads);

/// The best of a search, which is cached by the processor and the nest.
Tuning autotune(const BoundNest& bound, const Target& target, const Device& device, int threads,
                const DiskCache& cache);

}  // namespace wootz
