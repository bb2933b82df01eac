#include "capi/model_handle.h"

#include <algorithm>
#include <utility>

wootz::capi::Port::Port(const TensorSpec& from) : spec(&from), dtype(dtype_to_c(from.dtype)) {
  for (const Sym& size : from.shape) {
    shape.push_back(size.as_constant().value_or(-1));
    min_shape.push_back(std::max<int64_t>(size.bounds().min, 0));
    max_shape.push_back(size.bounds().max);
  }
}

wootz_model::wootz_model(wootz::Model from) : model(std::move(from)) {
  if (!model.has_method()) return;
  for (const wootz::TensorSpec& spec : model.inputs()) inputs.emplace_back(spec);
  for (const wootz::TensorSpec& spec : model.outputs()) outputs.emplace_back(spec);
}

const std::shared_ptr<wootz::Decoder>& wootz_model::decoder() const {
  const std::lock_guard lock(mutex_);
  if (decoder_ == nullptr) decoder_ = std::make_shared<wootz::Decoder>(model);
  return decoder_;
}
