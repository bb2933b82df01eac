#include "base/error.h"

namespace wootz {

void fail_invariant(const char* condition, const char* file, int line) {
  fail(ErrorKind::Internal, "internal error in Wootz: `{}` is false at {}:{}", condition, file,
       line);
}

}  // namespace wootz
