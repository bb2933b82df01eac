#pragma once

#include <cstdint>
#include <vector>

#include "device/buffer.h"
#include "generate/page_pool.h"

namespace wootz {

/// What a decoder has computed of one sequence. A copy shares it all, until either is written to.
class SequenceCache {
 public:
  /// In tokens.
  int64_t length() const { return length_; }
  const std::vector<Page>& pages() const { return pages_; }
  /// The recurrent state, which is never written to. It is undefined at the start.
  const Buffer& state() const { return state_; }
  /// Of its checkpoints and its state.
  int64_t state_bytes() const;

  /// Makes sure of pages of its own for that many more tokens.
  void reserve(PagePool& pool, int64_t tokens);
  void advance(int64_t tokens);
  /// For a model with recurrent state.
  void advance(int64_t tokens, Buffer state, bool is_chunk);

  /// Goes back to `length` tokens. A recurrent state cannot, so then it goes back further, to a
  /// checkpoint: a state that was reached by chunks alone, as any prompt's is.
  void rewind(int64_t length);
  /// The length that `rewind` would give, though it also leaves a state that is no checkpoint.
  int64_t reusable(int64_t length) const;
  void rewind_for_reuse(int64_t length);

 private:
  struct Checkpoint {
    int64_t length = 0;
    Buffer state;
  };

  int64_t length_ = 0;
  std::vector<Page> pages_;
  Buffer state_;
  std::vector<Checkpoint> checkpoints_;  // the shortest first
};

}  // namespace wootz
