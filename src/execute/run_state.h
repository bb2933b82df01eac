#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "execute/host_call.h"
#include "execute/tensor_view.h"
#include "program/program.h"

namespace wootz {

/// A byte of the host's memory or of a device's. Those of one allocation are ordered by `offset`.
struct Location {
  uintptr_t allocation = 0;  // 0 where `offset` is an address
  uintptr_t offset = 0;

  auto operator<=>(const Location&) const = default;
};

/// What one run of a Program keeps track of, on any device. It is kept for later runs.
struct RunState {
  struct Output {
    bool provided = false;
    bool overlaps_input = false;
    bool allocated = false;
    int64_t bytes = 0;  // of a provided one, from its first element on
  };
  /// From the lowest element of a caller's tensor to the end of the highest.
  struct Footprint {
    Location begin;
    Location end;
    Region region;
    TensorView tensor;
    Location start;  // of its first element
  };
  struct PendingCall {
    int ticket;
    HostCallWait wait;
  };

  RunState() = default;
  explicit RunState(const Program& program) { fit(program); }
  void fit(const Program& program) {
    symbols.resize(program.symbol_count);
    input_views.resize(program.inputs.size());
    output_views.resize(program.outputs.size());
    outputs.resize(program.outputs.size());
    footprints.reserve(program.inputs.size() + program.outputs.size());
  }

  std::vector<int64_t> symbols;
  std::vector<TensorView> input_views;  // of a run that was given Buffers
  std::vector<TensorView> output_views;
  std::vector<Footprint> footprints;
  std::vector<Output> outputs;
  std::vector<PendingCall> pending_calls;
};

}  // namespace wootz
