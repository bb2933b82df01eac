#include "generate/drafts.h"

#include <algorithm>

namespace wootz {

std::span<const Token> draft_from_context(std::span<const Token> tokens, int64_t most) {
  constexpr int64_t kLongestRun = 16;
  const int64_t count = std::ssize(tokens);
  int64_t longest = 0;
  int64_t next = 0;
  for (int64_t end = count - 1; end > 0 && most > 0 && longest < kLongestRun; --end) {
    int64_t run = 0;
    while (run < std::min(end, kLongestRun) && tokens[end - 1 - run] == tokens[count - 1 - run])
      ++run;
    if (run <= longest) continue;
    longest = run;
    next = end;
  }
  // One equal token says too little to be worth a row.
  return tokens.subspan(next, std::max<int64_t>(std::min({most, longest - 1, count - next}), 0));
}

}  // namespace wootz
