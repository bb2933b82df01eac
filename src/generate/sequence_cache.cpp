#include "generate/sequence_cache.h"

#include <algorithm>
#include <utility>

#include "base/paged_cache.h"

namespace wootz {
namespace {

size_t pages_for(int64_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

}  // namespace

int64_t SequenceCache::state_bytes() const {
  return state_.defined() ? (std::ssize(checkpoints_) + 1) * state_.size_in_bytes() : 0;
}

void SequenceCache::reserve(PagePool& pool, int64_t tokens) {
  const size_t needed = pages_for(length_ + tokens);
  for (size_t i = length_ / kPageTokens; i < std::min(needed, pages_.size()); ++i) {
    if (pages_[i].use_count() > 1) pages_[i] = pool.copy_of(pages_[i]);
  }
  while (pages_.size() < needed) pages_.push_back(pool.allocate());
}

void SequenceCache::advance(int64_t tokens) { length_ += tokens; }

void SequenceCache::advance(int64_t tokens, Buffer state, bool is_chunk) {
  const bool is_checkpoint =
      is_chunk && length_ == (checkpoints_.empty() ? 0 : checkpoints_.back().length);
  length_ += tokens;
  state_ = std::move(state);
  if (!is_checkpoint) return;
  // Those stay whose number is the latest's with low bits cleared: few, and densest near the end.
  const int64_t latest = length_ / tokens;
  std::erase_if(checkpoints_, [&](const Checkpoint& earlier) {
    const int64_t number = earlier.length / tokens;
    return latest - number >= (number & -number);
  });
  checkpoints_.push_back({length_, state_});
}

int64_t SequenceCache::reusable(int64_t length) const {
  if (!state_.defined()) return std::min(length, length_);
  const auto after = std::ranges::upper_bound(checkpoints_, length, {}, &Checkpoint::length);
  return after == checkpoints_.begin() ? 0 : after[-1].length;
}

void SequenceCache::rewind_for_reuse(int64_t length) {
  length_ = reusable(length);
  pages_.resize(pages_for(length_));
  std::erase_if(checkpoints_, [&](const Checkpoint& later) { return later.length > length_; });
  state_ = checkpoints_.empty() ? Buffer() : checkpoints_.back().state;
}

void SequenceCache::rewind(int64_t length) {
  if (length < length_) return rewind_for_reuse(length);
  pages_.resize(pages_for(length_));
}

}  // namespace wootz
