// The distinct kernels of a Program. Equal nests, as in a transformer's layers, get one kernel.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/compile.h"
#include "compiler/dump.h"
#include "loops/fusion.h"
#include "loops/kernel.h"
#include "templates/tuning.h"

namespace wootz {

class KernelTable {
 public:
  /// `prefix` starts each kernel's name.
  KernelTable(const Target& target, std::string prefix, const CompileOptions& options);

  /// With `autotune`, and if this CPU runs the target, picks the settings of these nests' kernels.
  void tune(const std::vector<const BoundNest*>& nests);

  /// A launch of the nest's kernel, still without its buffers, faults and origins.
  step::Launch launch_for(const Nest& nest);

  /// Object code for each kernel: from the disk cache, or else compiled, in parallel.
  std::vector<Kernel> compile(const Dump& dump) const;

 private:
  struct Entry {
    std::string name;
    std::string nest;
    KernelCode code;
    step::Launch launch;
  };

  Target target_;
  std::string prefix_;
  const CompileOptions& options_;
  bool narrow_indices_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, int> numbers_;     // by the text of the nest
  std::unordered_map<std::string, Tuning> tunings_;  // likewise
};

}  // namespace wootz
