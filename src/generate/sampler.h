// Picks the next token from logits. The options mean what they do in `transformers`, and apply in
// its order; the two penalties that it lacks are those of OpenAI's protocol.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "generate/decoder.h"

namespace wootz {

/// Adds `bias` to the logit of the last token, where the others have just come.
struct SequenceBias {
  std::vector<Token> tokens;
  float bias = 0;
};

struct SamplingOptions {
  /// 0 takes the likeliest token.
  double temperature = 1;
  /// 0 keeps all.
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  /// These two count only the tokens after the prompt.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  int64_t no_repeat_ngram_size = 0;
  std::vector<SequenceBias> biases;
  uint64_t seed = 0;
};

/// What limits one choice.
struct SamplingContext {
  std::span<const Token> tokens;
  int64_t prompt_length = 0;
  std::span<const Token> banned;
  /// A bit for each token, from the lowest of the first word; or nothing, to allow all.
  std::span<const uint32_t> allowed;
};

class Sampler {
 public:
  /// Throws if an option is out of range.
  explicit Sampler(SamplingOptions options);

  /// Each call takes one random number, so a seed and the logits decide the tokens.
  Token sample(std::span<const float> logits, const SamplingContext& context);

 private:
  struct Candidate {
    float score = 0;
    Token token = 0;
  };

  void penalize(const SamplingContext& context);
  void forbid(const SamplingContext& context);
  /// Turns the scores into weights, and gives the sum of those that it keeps.
  double weigh_candidates(float largest);

  SamplingOptions options_;
  std::mt19937_64 random_;
  std::vector<float> scores_;
  std::vector<Candidate> candidates_;
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

/// Under the model's own distribution: that of `chosen`, and then those of the likeliest `count`.
std::vector<TokenLogprob> logprobs_of(std::span<const float> logits, Token chosen, int64_t count);

}  // namespace wootz
