// From the traced graphs of a language model to a Model that `generate` can run.
#pragma once

#include <optional>
#include <vector>

#include "api/prepared_methods.h"
#include "model/options.h"

namespace wootz {

struct DecoderSettings {
  int64_t context_length = 0;
  int64_t token_count = 0;
  /// float32, float16 or int8. By default float16 if the weights are quantised, and else float32.
  std::optional<DType> cache_dtype;
  /// What the model expects before any text, such as its token for a beginning.
  std::vector<int64_t> start;
  std::vector<Attachment> attachments;
};

/// The first method is the main one. Each is a graph such as `attach_cache` takes, which gives the
/// picked tokens' logits and then any recurrent state.
Model compile_decoder(std::vector<ImportedMethod> methods, const DecoderSettings& settings,
                      const Options& options);

}  // namespace wootz
