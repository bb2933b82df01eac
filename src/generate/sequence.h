#pragma once

#include <memory>
#include <span>
#include <vector>

#include "generate/decoder.h"

namespace wootz {

/// Tokens in, logits out. Any number of threads may use it, and the calls of all of a decoder's
/// sequences take turns. A call that fails changes nothing.
class Sequence {
 public:
  explicit Sequence(std::shared_ptr<Decoder> decoder) : decoder_(std::move(decoder)) {}

  const Decoder& decoder() const { return *decoder_; }
  int64_t length() const;
  std::vector<Token> tokens() const;

  /// Appends at least one token. `logits` takes those that follow the last.
  void extend(std::span<const int64_t> ids, std::span<float> logits);
  /// Keeps the first `length` tokens.
  void truncate(int64_t length);
  /// Another with the same tokens. They share their cache, but for what either adds.
  Sequence fork() const;

 private:
  std::shared_ptr<Decoder> decoder_;
  std::vector<Token> tokens_;
  /// It may be behind the tokens, where a recurrent state had to go back further than they did.
  SequenceCache cache_;
};

}  // namespace wootz
