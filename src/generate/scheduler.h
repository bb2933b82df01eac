// Generates for many requests at once. They join and leave between steps, and none of them can tell
// which others ran with it.
#pragma once

#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "generate/decoder.h"
#include "generate/prefix_store.h"
#include "generate/sampler.h"

namespace wootz {

struct GenerationRequest {
  std::vector<int64_t> prompt;
  SamplingOptions sampling;
  /// By default, as many as the context has room for.
  std::optional<int64_t> max_new_tokens;
  /// Until there are this many, the end tokens are forbidden.
  int64_t min_new_tokens = 0;
  std::vector<Token> end_tokens;
  /// They are forbidden as the first.
  std::vector<Token> not_first;
  /// The most tokens that a step guesses from the context. It never changes the result.
  int64_t draft_tokens = 0;
  /// If set, each token comes with its log-probability, and with those of that many of the
  /// likeliest.
  std::optional<int64_t> logprobs;
};

enum class Finish : uint8_t { NotYet, EndToken, Length, Failed };

/// A request's next token, or else its error.
struct GenerationEvent {
  int64_t request = 0;
  Token token = 0;
  Finish finish = Finish::NotYet;
  std::vector<TokenLogprob> logprobs;
  std::exception_ptr error;
};

/// Any number of threads may use it, and take turns.
class Scheduler {
 public:
  explicit Scheduler(std::shared_ptr<Decoder> decoder);

  /// Checks the request, and gives its number.
  int64_t add(GenerationRequest request);
  /// One that has ended already is ignored.
  void cancel(int64_t request);
  /// Limits the request's tokens from now on, as `SamplingContext::allowed` does.
  void allow(int64_t request, std::vector<uint32_t> tokens);
  /// Gives up the caches that are kept for prompts which start as earlier ones did.
  void forget_prefixes();

  /// One run of the model: a token or a few for each request that is decoding, and a piece of the
  /// prompts. If it throws, as when it is interrupted, no request has lost anything.
  std::vector<GenerationEvent> step();

 private:
  struct Job {
    int64_t number = 0;
    GenerationRequest request;
    Sampler sampler;
    std::vector<Token> tokens;
    int64_t prompt_length = 0;
    int64_t most_tokens = 0;
    SequenceCache cache;
    std::vector<uint32_t> allowed;
    /// What the step in hand feeds: the next tokens, then any that are guessed.
    std::vector<Token> fed;
    bool has_ended = false;

    int64_t waiting() const { return std::ssize(tokens) - cache.length(); }
  };

  void reuse_prefix(Job& job) const;
  /// Fills `job.fed` with about `budget` tokens at most.
  Feed feed_for(Job& job, int64_t budget) const;
  /// False if the job has to wait for memory. Throws if it could never have enough.
  bool make_room(Job& job, const Feed& feed);
  void take_tokens(Job& job, const Feed& feed, std::vector<GenerationEvent>& events) const;
  void drop_ended();
  std::list<Job>::iterator find(int64_t request);
  /// Keeps its cache for later prompts, and gives the job after it.
  std::list<Job>::iterator retire(std::list<Job>::iterator job);

  std::shared_ptr<Decoder> decoder_;
  PrefixStore prefixes_;
  std::list<Job> jobs_;  // the oldest first
  int64_t next_number_ = 0;
  /// How many of the oldest may run. It is lowered while memory is short.
  int64_t most_running_;
};

}  // namespace wootz
