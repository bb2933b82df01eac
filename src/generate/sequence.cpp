#include "generate/sequence.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "os/interrupt.h"

namespace wootz {

int64_t Sequence::length() const {
  const std::lock_guard lock(decoder_->lock());
  return std::ssize(tokens_);
}

std::vector<Token> Sequence::tokens() const {
  const std::lock_guard lock(decoder_->lock());
  return tokens_;
}

void Sequence::extend(std::span<const int64_t> ids, std::span<float> logits) {
  if (ids.empty()) fail(ErrorKind::Value, "a sequence must be extended by at least one token");
  if (std::ssize(logits) != decoder_->logit_count()) {
    fail(ErrorKind::Value, "the model gives {} logits, but got room for {}",
         decoder_->logit_count(), logits.size());
  }
  const std::lock_guard lock(decoder_->lock());
  const int64_t before = std::ssize(tokens_);
  const std::vector<Token> added = decoder_->checked_tokens(ids, before);
  tokens_.insert(tokens_.end(), added.begin(), added.end());
  try {
    Feed feed;
    while (cache_.length() < std::ssize(tokens_)) {
      check_interrupt();
      const std::span<const Token> waiting = std::span(tokens_).subspan(cache_.length());
      feed = {&cache_, waiting.first(decoder_->most_tokens(cache_, std::ssize(waiting))), 1};
      decoder_->reserve(feed);
      decoder_->run({&feed, 1});
    }
    std::ranges::copy(feed.logits, logits.begin());
  } catch (...) {
    tokens_.resize(before);
    cache_.rewind(before);
    throw;
  }
}

void Sequence::truncate(int64_t length) {
  const std::lock_guard lock(decoder_->lock());
  if (length < 0 || length > std::ssize(tokens_)) {
    fail(ErrorKind::Value, "cannot truncate a sequence of {} tokens to {}", tokens_.size(), length);
  }
  tokens_.resize(length);
  cache_.rewind(length);
}

Sequence Sequence::fork() const {
  const std::lock_guard lock(decoder_->lock());
  return *this;
}

}  // namespace wootz
