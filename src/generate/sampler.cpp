#include "generate/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string_view>

#include "base/error.h"
#include "parallel/float_mode.h"

namespace wootz {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();
/// A token that scores this much less than the best would not be drawn in a lifetime.
constexpr double kNegligible = -50;

void require(bool holds, std::string_view name, std::string_view range, double value) {
  if (!holds) fail(ErrorKind::Value, "{} must be {}, got {}", name, range, value);
}

/// NaN if there is one. It is written in lanes, so that the compiler can use vectors.
float largest_of(std::span<const float> scores) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> largest{};
  std::array<int32_t, kLanes> has_nan{};
  largest.fill(kNever);
  const auto note = [&](size_t lane, float score) {
    largest[lane] = largest[lane] > score ? largest[lane] : score;
    has_nan[lane] |= std::isnan(score) ? 1 : 0;
  };
  size_t i = 0;
  for (; i + kLanes <= scores.size(); i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) note(lane, scores[i + lane]);
  }
  for (; i < scores.size(); ++i) note(0, scores[i]);
  return std::ranges::max(has_nan) != 0 ? std::numeric_limits<float>::quiet_NaN()
                                        : std::ranges::max(largest);
}

/// The `count` highest scores' tokens, the highest first.
std::vector<Token> likeliest(std::span<const float> scores, size_t count) {
  const auto is_better = [&](Token a, Token b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
  };
  std::vector<Token> best;
  float worst = kNever;
  for (Token token = 0; token < std::ssize(scores) && count > 0; ++token) {
    if (best.size() == count) {
      if (scores[token] <= worst) continue;
      std::ranges::pop_heap(best, is_better);
      best.pop_back();
    }
    best.push_back(token);
    std::ranges::push_heap(best, is_better);
    worst = scores[best.front()];
  }
  std::ranges::sort_heap(best, is_better);
  return best;
}

bool ends_with(std::span<const Token> tokens, std::span<const Token> end) {
  return tokens.size() >= end.size() && std::ranges::equal(tokens.last(end.size()), end);
}

}  // namespace

Sampler::Sampler(SamplingOptions options) : options_(std::move(options)), random_(options_.seed) {
  const SamplingOptions& x = options_;
  require(x.temperature >= 0 && std::isfinite(x.temperature), "temperature", "0 or more",
          x.temperature);
  require(x.top_k >= 0, "top_k", "0 or more", static_cast<double>(x.top_k));
  require(x.top_p >= 0 && x.top_p <= 1, "top_p", "from 0 to 1", x.top_p);
  require(x.min_p >= 0 && x.min_p <= 1, "min_p", "from 0 to 1", x.min_p);
  require(x.repetition_penalty > 0 && std::isfinite(x.repetition_penalty), "repetition_penalty",
          "above 0", x.repetition_penalty);
  require(std::isfinite(x.presence_penalty), "presence_penalty", "finite", x.presence_penalty);
  require(std::isfinite(x.frequency_penalty), "frequency_penalty", "finite", x.frequency_penalty);
  require(x.no_repeat_ngram_size >= 0, "no_repeat_ngram_size", "0 or more",
          static_cast<double>(x.no_repeat_ngram_size));
  for (const auto& [tokens, bias] : x.biases) {
    if (tokens.empty()) fail(ErrorKind::Value, "a biased or forbidden sequence has no tokens");
    require(bias < -kNever, "a bias", "a number below infinity", bias);
  }
}

void Sampler::penalize(const SamplingContext& context) {
  const auto has_score = [&](Token token) { return token >= 0 && token < std::ssize(scores_); };
  for (const auto& [tokens, bias] : options_.biases) {
    const bool applies = ends_with(context.tokens, std::span(tokens).first(tokens.size() - 1));
    if (applies && has_score(tokens.back())) scores_[tokens.back()] += bias;
  }
  const auto once_for_each = [&](std::span<const Token> tokens, const auto& update) {
    std::vector<bool> is_done(scores_.size());
    for (const Token token : tokens) {
      if (!has_score(token) || is_done[token]) continue;
      is_done[token] = true;
      update(scores_[token]);
    }
  };
  if (const auto penalty = static_cast<float>(options_.repetition_penalty); penalty != 1) {
    once_for_each(context.tokens, [&](float& x) { x = x < 0 ? x * penalty : x / penalty; });
  }
  if (options_.presence_penalty == 0 && options_.frequency_penalty == 0) return;
  const std::span<const Token> generated = context.tokens.subspan(context.prompt_length);
  once_for_each(generated, [&](float& x) { x -= static_cast<float>(options_.presence_penalty); });
  for (const Token token : generated) {
    if (has_score(token)) scores_[token] -= static_cast<float>(options_.frequency_penalty);
  }
}

void Sampler::forbid(const SamplingContext& context) {
  const auto ban = [&](Token token) {
    if (token >= 0 && token < std::ssize(scores_)) scores_[token] = kNever;
  };
  std::ranges::for_each(context.banned, ban);
  const std::span<const Token> tokens = context.tokens;
  const auto size = static_cast<size_t>(options_.no_repeat_ngram_size);
  for (size_t start = 0; size > 0 && start + size <= tokens.size(); ++start) {
    if (ends_with(tokens, tokens.subspan(start, size - 1))) ban(tokens[start + size - 1]);
  }
  constexpr size_t kBits = 32;
  for (size_t token = 0; token < scores_.size() && !context.allowed.empty(); ++token) {
    const size_t word = token / kBits;
    if (word >= context.allowed.size() || (context.allowed[word] >> (token % kBits) & 1) == 0) {
      scores_[token] = kNever;
    }
  }
}

double Sampler::weigh_candidates(float largest) {
  const double least_likely = std::max(std::log(options_.min_p), kNegligible);
  auto least = static_cast<float>(largest + least_likely * options_.temperature);
  // Top-p counts shares of what top-k keeps, before min-p drops any.
  if (options_.top_p < 1) least = static_cast<float>(largest + kNegligible * options_.temperature);
  if (options_.top_k > 0 && options_.top_k < std::ssize(scores_)) {
    least = std::max(least, scores_[likeliest(scores_, options_.top_k).back()]);
  }
  candidates_.clear();
  double total = 0;
  for (Token token = 0; token < std::ssize(scores_); ++token) {
    if (scores_[token] < least || scores_[token] == kNever) continue;
    const float weight =
        std::exp(static_cast<float>((scores_[token] - largest) / options_.temperature));
    candidates_.push_back({weight, token});
    total += weight;
  }
  if (options_.top_p == 1) return total;

  // Those below this sum to less than what is cut off, so they need no sorting.
  const double small = (1 - options_.top_p) * total / static_cast<double>(candidates_.size());
  const double floor = std::min(std::max(small, options_.min_p), 1.0);
  std::erase_if(candidates_, [&](const Candidate& x) { return x.score < floor; });
  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::score);
  double kept = 0;
  size_t count = 0;
  while (count < candidates_.size() && (count == 0 || kept < options_.top_p * total)) {
    kept += candidates_[count++].score;
  }
  candidates_.resize(count);
  return kept;
}

Token Sampler::sample(std::span<const float> logits, const SamplingContext& context) {
  const DefaultFloatMode float_mode;
  scores_.assign(logits.begin(), logits.end());
  penalize(context);
  forbid(context);
  const float largest = largest_of(scores_);
  if (largest == kNever)
    fail(ErrorKind::Value, "the options forbid every token at position {}", context.tokens.size());
  if (!std::isfinite(largest)) {
    fail(ErrorKind::Runtime, "the logits at position {} hold {}", context.tokens.size(), largest);
  }
  if (options_.temperature == 0) {
    return static_cast<Token>(std::ranges::find(scores_, largest) - scores_.begin());
  }
  constexpr int kSpareBits = 64 - std::numeric_limits<double>::digits;
  double left = static_cast<double>(random_() >> kSpareBits) * 0x1p-53 * weigh_candidates(largest);
  for (const Candidate& candidate : candidates_) {
    left -= candidate.score;
    if (left < 0) return candidate.token;
  }
  return candidates_.back().token;
}

std::vector<TokenLogprob> logprobs_of(std::span<const float> logits, Token chosen, int64_t count) {
  const float largest = largest_of(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const auto of = [&](Token token) {
    return TokenLogprob{token, static_cast<float>(logits[token] - largest - std::log(total))};
  };
  std::vector<TokenLogprob> logprobs{of(chosen)};
  for (const Token token : likeliest(logits, count)) logprobs.push_back(of(token));
  return logprobs;
}

}  // namespace wootz
