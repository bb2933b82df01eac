#include "compiler/arena_planner.h"

#include <algorithm>

#include "base/overloaded.h"
#include "target/kernel_abi.h"

namespace wootz {

int ArenaPlanner::open_segment(Steps& steps) {
  const int segment = static_cast<int>(segments_.size());
  segments_.emplace_back();
  steps.push_back({step::Allocate{{Region::Kind::Arena, segment}, 0}});
  return segment;
}

Address ArenaPlanner::allocate(int segment, const Sym& bytes) {
  std::multimap<int64_t, int>& free = segments_[segment].free;
  // The smallest slot that fits, or else the one that must grow least. One that is much too large
  // is kept for a value that needs it.
  constexpr int64_t kMostWaste = 8;
  auto found = free.lower_bound(bytes.hint());
  if (found == free.end() || found->first / kMostWaste > bytes.hint()) {
    found = found == free.begin() ? free.end() : std::prev(found);
  }
  int id = static_cast<int>(slots_.size());
  if (found == free.end()) {
    slots_.push_back({.segment = segment});
    segments_[segment].slots.push_back(id);
  } else {
    id = found->second;
    free.erase(found);
  }
  Slot& slot = slots_[id];
  if (std::ranges::none_of(slot.sizes,
                           [&](const Sym& size) { return provably_less_equal(bytes, size); })) {
    std::erase_if(slot.sizes, [&](const Sym& size) { return provably_less_equal(size, bytes); });
    slot.sizes.push_back(bytes);
  }
  slot.typical_size = std::max(slot.typical_size, bytes.hint());
  return {{Region::Kind::Arena, id}, 0};
}

void ArenaPlanner::release(const Address& address) {
  const Slot& slot = slots_[address.region.index];
  std::multimap<int64_t, int>& free = segments_[slot.segment].free;
  free.emplace_hint(free.lower_bound(slot.typical_size), slot.typical_size, address.region.index);
}

void ArenaPlanner::finish(Program& program) {
  program.segment_count = static_cast<int>(segments_.size());
  resolve(program.steps, program.symbol_count);
}

void ArenaPlanner::lay_out(step::Allocate& allocate, Steps& before, int& symbol_count) {
  Sym end = 0;
  for (const int id : segments_[allocate.region.index].slots) {
    Sym size = 0;
    for (const Sym& each : slots_[id].sizes) size = max(size, each);
    slots_[id].offset = end;
    end = end + ceil_div(size, kKernelAlignment) * kKernelAlignment;
    if (!end.is_constant()) {
      before.push_back({step::EvaluateSize{symbol_count, end}});
      end = Sym::symbol(symbol_count++, {0, INT64_MAX}, end.hint());
    }
  }
  allocate.bytes = end;
}

void ArenaPlanner::resolve(Address& address) const {
  if (address.region.kind != Region::Kind::Arena) return;
  const Slot& slot = slots_[address.region.index];
  address = {{Region::Kind::Arena, slot.segment}, slot.offset + address.byte_offset};
}

void ArenaPlanner::resolve(Steps& steps, int& symbol_count) {
  Steps resolved;
  for (Step& step : steps) {
    std::visit(Overloaded{
                   [&](step::Allocate& s) {
                     if (s.region.kind == Region::Kind::Arena) lay_out(s, resolved, symbol_count);
                   },
                   [&](step::Launch& s) {
                     for (Address& address : s.buffers) resolve(address);
                   },
                   [&](step::Copy& s) {
                     resolve(s.destination);
                     resolve(s.source);
                   },
                   [&](step::ReadScalar& s) { resolve(s.source); },
                   [&](step::StartHostCall& s) {
                     for (step::HostTensor& x : s.arguments) resolve(x.address);
                     for (step::HostTensor& x : s.results) resolve(x.address);
                   },
                   [&](step::If& s) {
                     resolve(s.then_steps, symbol_count);
                     resolve(s.else_steps, symbol_count);
                   },
                   [&](step::While& s) {
                     resolve(s.test, symbol_count);
                     resolve(s.body, symbol_count);
                   },
                   [](const auto&) {},
               },
               step.action);
    resolved.push_back(std::move(step));
  }
  steps = std::move(resolved);
}

}  // namespace wootz
