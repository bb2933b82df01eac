#include <mutex>
#include <optional>

#include "base/error.h"
#include "capi/boundary.h"
#include "capi/model_handle.h"
#include "generate/sampler.h"
#include "generate/sequence.h"

using namespace wootz;
using namespace wootz::capi;

struct wootz_sequence {
  Sequence sequence;
};

struct wootz_sampler {
  explicit wootz_sampler(const SamplingOptions& options) : sampler(options) {}

  Sampler sampler;
  std::mutex mutex;
  /// How many tokens its sequence had at the first choice.
  std::optional<int64_t> prompt_length;
};

namespace {

SamplingOptions sampling_from_c(const wootz_sampling* pointer) {
  if (pointer == nullptr) return {.temperature = 0};
  const auto given = known_fields(*pointer, "wootz_sampling", sizeof(wootz_sampling));
  const auto or_one = [](double x) { return x == 0 ? 1 : x; };
  return {.temperature = given.temperature,
          .top_k = given.top_k,
          .top_p = or_one(given.top_p),
          .min_p = given.min_p,
          .repetition_penalty = or_one(given.repetition_penalty),
          .presence_penalty = given.presence_penalty,
          .frequency_penalty = given.frequency_penalty,
          .seed = given.seed};
}

}  // namespace

wootz_status wootz_model_text_sizes(const wootz_model* model, size_t* logit_count,
                                    size_t* context_length) {
  return guarded([&] {
    const Decoder& decoder = *required(model, "model")->decoder();
    if (logit_count != nullptr) *logit_count = decoder.logit_count();
    if (context_length != nullptr) *context_length = decoder.context_length();
  });
}

wootz_status wootz_sequence_new(const wootz_model* model, wootz_sequence** result) {
  return hand_out(
      result, [&] { return new wootz_sequence{Sequence(required(model, "model")->decoder())}; });
}

wootz_status wootz_sequence_extend(wootz_sequence* sequence, const int32_t* tokens,
                                   size_t token_count, float* logits, size_t logit_count) {
  return guarded([&] {
    const std::vector<int64_t> ids(required(tokens, "tokens", token_count), tokens + token_count);
    required(sequence, "sequence")->sequence.extend(ids, {required(logits, "logits"), logit_count});
  });
}

wootz_status wootz_sequence_length(const wootz_sequence* sequence, size_t* length) {
  return guarded(
      [&] { *required(length, "length") = required(sequence, "sequence")->sequence.length(); });
}

wootz_status wootz_sequence_truncate(wootz_sequence* sequence, size_t length) {
  return guarded(
      [&] { required(sequence, "sequence")->sequence.truncate(static_cast<int64_t>(length)); });
}

wootz_status wootz_sequence_fork(const wootz_sequence* sequence, wootz_sequence** result) {
  return hand_out(
      result, [&] { return new wootz_sequence{required(sequence, "sequence")->sequence.fork()}; });
}

void wootz_sequence_free(wootz_sequence* sequence) { delete sequence; }

wootz_status wootz_sampler_new(const wootz_sampling* sampling, wootz_sampler** result) {
  return hand_out(result, [&] { return new wootz_sampler(sampling_from_c(sampling)); });
}

wootz_status wootz_sampler_sample(wootz_sampler* sampler, const wootz_sequence* sequence,
                                  const float* logits, size_t logit_count, int32_t* token,
                                  float* logprob) {
  return guarded([&] {
    required(token, "token");
    if (logit_count == 0 || logit_count > INT32_MAX) {
      fail(ErrorKind::Value, "cannot choose among {} logits", logit_count);
    }
    const std::span<const float> row(required(logits, "logits"), logit_count);
    const std::vector<Token> tokens =
        sequence != nullptr ? sequence->sequence.tokens() : std::vector<Token>();
    const std::lock_guard lock(required(sampler, "sampler")->mutex);
    const int64_t prompt_length =
        std::min(sampler->prompt_length.value_or(INT64_MAX), std::ssize(tokens));
    *token = sampler->sampler.sample(row, {tokens, prompt_length});
    sampler->prompt_length = prompt_length;
    if (logprob != nullptr) *logprob = logprobs_of(row, *token, 0)[0].logprob;
  });
}

void wootz_sampler_free(wootz_sampler* sampler) { delete sampler; }
