#include "generate/prefix_store.h"

#include <algorithm>
#include <utility>

namespace wootz {
namespace {

/// The latest is kept whatever its size, since a chat goes on from it.
constexpr int64_t kMostOlderBytes = int64_t{128} << 20;
constexpr size_t kMostEntries = 16;

int64_t common_length(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

void PrefixSearch::consider(std::span<const Token> tokens, const SequenceCache& cache) {
  const int64_t length = cache.reusable(common_length(prompt_.first(prompt_.size() - 1), tokens));
  if (length <= length_) return;
  best_ = &cache;
  length_ = length;
}

SequenceCache PrefixSearch::best() const {
  if (best_ == nullptr) return {};
  SequenceCache cache = *best_;
  cache.rewind_for_reuse(length_);
  return cache;
}

void PrefixStore::keep(std::vector<Token> tokens, SequenceCache cache) {
  cache.rewind_for_reuse(std::ssize(tokens));
  if (cache.length() == 0) return;
  tokens.resize(cache.length());
  std::erase_if(entries_, [&](const Entry& older) {
    return common_length(older.tokens, tokens) == std::ssize(older.tokens);
  });
  entries_.push_front({std::move(tokens), std::move(cache)});
  int64_t bytes = 0;
  size_t count = 1;
  for (; count < std::min(entries_.size(), kMostEntries); ++count) {
    const SequenceCache& older = entries_[count].cache;
    bytes += std::ssize(older.pages()) * page_bytes_ + older.state_bytes();
    if (bytes > kMostOlderBytes) break;
  }
  entries_.resize(count);
}

void PrefixStore::search(PrefixSearch& search) const {
  for (const auto& [tokens, cache] : entries_) search.consider(tokens, cache);
}

bool PrefixStore::drop_oldest() {
  if (entries_.empty()) return false;
  entries_.pop_back();
  return true;
}

}  // namespace wootz
