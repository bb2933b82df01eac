#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "capi/boundary.h"
#include "generate/decoder.h"
#include "model/model.h"

namespace wootz::capi {

/// An input or output, in the terms of the C API.
struct Port {
  explicit Port(const TensorSpec& from);

  const TensorSpec* spec;
  wootz_dtype dtype;
  Sizes shape;
  Sizes min_shape;
  Sizes max_shape;
};

}  // namespace wootz::capi

struct wootz_model {
  explicit wootz_model(wootz::Model from);

  /// Made on first use, for all of this handle's sequences. Throws if the model is no decoder.
  const std::shared_ptr<wootz::Decoder>& decoder() const;

  wootz::Model model;
  std::vector<wootz::capi::Port> inputs;
  std::vector<wootz::capi::Port> outputs;

 private:
  mutable std::mutex mutex_;
  mutable std::shared_ptr<wootz::Decoder> decoder_;
};
