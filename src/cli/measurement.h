#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/profile.h"
#include "cli/accuracy.h"
#include "target/target.h"
#include "tensor_files/tensor_file.h"

namespace wootz::cli {

/// What `wootz bench` found.
struct Measurement {
  std::vector<NamedTensor> inputs;
  std::string device;
  Target target;
  int threads = 1;
  double load_seconds = 0;
  double first_call_seconds = 0;
  int64_t calls = 0;
  double median_seconds = 0;
  double fastest_seconds = 0;
  int64_t peak_bytes = 0;
  std::optional<Profile> profile;
  /// Against the model as it is typed, if a lower precision was asked for.
  std::vector<OutputError> errors;
};

}  // namespace wootz::cli
