// The distinct kernels of a Program. Equal nests, as in a transformer's layers, get one kernel.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/compile.h"
#include "compiler/dump.h"
#include "kernel/kernel.h"
#include "nest/fusion.h"
#include "schedule/tuning.h"

namespace wootz {

class KernelTable {
 public:
  /// `prefix` starts each kernel's name.
  KernelTable(const Target& target, std::string prefix, const CompileOptions& options);

  /// With `autotune`, and if the target can run here, picks the settings of these nests' kernels.
  void tune(const std::vector<const BoundNest*>& nests);

  /// The launches of the nest's kernels, still without their buffers, faults and origins. Only on
  /// a GPU may there be several.
  std::vector<step::Launch> launches_for(const BoundNest& bound);

  const KernelCode& code(int kernel) const { return entries_[kernel].code; }
  /// A launch of one GPU kernel that does the work of all `launches`, which `can_be_joined`.
  step::Launch join(std::span<const step::Launch> launches);

  /// Source for each GPU kernel. Object code for each CPU kernel: from the disk cache, or else
  /// compiled, in parallel.
  std::vector<Kernel> compile(const Dump& dump) const;

 private:
  struct Entry {
    std::string name;
    std::string nest;
    KernelCode code;
  };

  step::Launch add(const std::string& kind, const std::string& nest, KernelCode code);
  std::vector<Kernel> compile_objects(const Dump& dump) const;
  std::vector<Kernel> print_sources(const GpuTarget& gpu, const Dump& dump) const;

  Target target_;
  std::string prefix_;
  const CompileOptions& options_;
  bool narrow_indices_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::vector<step::Launch>> launches_;  // by the text of the nest
  std::unordered_map<std::string, Tuning> tunings_;                      // likewise
};

}  // namespace wootz
