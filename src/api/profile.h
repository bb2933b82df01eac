// Where the time of a call goes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/model.h"
#include "program/program.h"

namespace wootz {

/// One launch of a kernel. A launch in a loop counts once, with the sum of its iterations.
struct KernelProfile {
  std::string name;
  std::vector<Origin> origins;
  std::string shapes;
  double seconds = 0;
  int64_t flops = 0;
  int64_t bytes_moved = 0;
  int64_t tasks = 0;
  int64_t grain = 1;

  double gigaflops_per_second() const { return billions_per_second(flops); }
  double gigabytes_per_second() const { return billions_per_second(bytes_moved); }

 private:
  double billions_per_second(int64_t count) const {
    return seconds > 0 ? static_cast<double>(count) / seconds / 1e9 : 0;
  }
};

struct Profile {
  /// In the order in which they ran.
  std::vector<KernelProfile> kernels;

  double seconds() const;
};

/// The median times of repeated calls. These run on copies of the state and of the inputs that the
/// model writes to, so profiling changes nothing.
Profile profile(const Model& model, std::span<const Buffer> inputs);

/// A row for all the launches of one kernel, the slowest first.
std::string to_string(const Profile& profile);

/// `inputs`, with a copy in place of each that the model writes to.
std::vector<Buffer> copy_mutated_inputs(const Model& model, std::span<const Buffer> inputs);

/// `values` is not empty.
double median(std::vector<double> values);

}  // namespace wootz
