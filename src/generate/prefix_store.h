#pragma once

#include <deque>
#include <span>
#include <vector>

#include "generate/decoder.h"

namespace wootz {

/// The best start for a prompt among the caches that it is shown.
class PrefixSearch {
 public:
  explicit PrefixSearch(std::span<const Token> prompt) : prompt_(prompt) {}

  void consider(std::span<const Token> tokens, const SequenceCache& cache);
  /// It leaves out at least the last token, whose logits are needed.
  SequenceCache best() const;

 private:
  std::span<const Token> prompt_;
  const SequenceCache* best_ = nullptr;
  int64_t length_ = 0;
};

/// The caches of the latest requests that have ended, for prompts that start as they did.
class PrefixStore {
 public:
  explicit PrefixStore(int64_t page_bytes) : page_bytes_(page_bytes) {}

  void keep(std::vector<Token> tokens, SequenceCache cache);
  void search(PrefixSearch& search) const;
  /// False if there is none.
  bool drop_oldest();

 private:
  struct Entry {
    std::vector<Token> tokens;
    SequenceCache cache;
  };

  int64_t page_bytes_;
  std::deque<Entry> entries_;  // the latest first
};

}  // namespace wootz
