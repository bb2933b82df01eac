// Places intermediate values in arena segments, so that values never alive together share memory.
//
// A segment is a row of slots. A slot holds one value at a time and is as large as the largest,
// which works as well for symbolic sizes as for fixed ones.
#pragma once

#include <map>
#include <vector>

#include "program/program.h"

namespace wootz {

class ArenaPlanner {
 public:
  /// Starts a segment, to be allocated at the end of `steps`, where all its sizes must be known.
  int open_segment(Steps& steps);

  /// The address stands for a slot until `finish`.
  Address allocate(int segment, const Sym& bytes);
  void release(const Address& address);

  /// Gives the program's addresses and allocations their real values.
  void finish(Program& program);

 private:
  struct Slot {
    int segment = 0;
    std::vector<Sym> sizes;
    int64_t typical_size = 0;
    Sym offset;
  };
  struct Segment {
    std::vector<int> slots;
    std::multimap<int64_t, int> free;  // by typical size; the most recently freed first
  };

  void resolve(Steps& steps, int& symbol_count);
  void resolve(Address& address) const;
  void lay_out(step::Allocate& allocate, Steps& before, int& symbol_count);

  std::vector<Slot> slots_;
  std::vector<Segment> segments_;
};

}  // namespace wootz
