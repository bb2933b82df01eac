#include "aten/eager_release.h"

#include <utility>

namespace wootz::ops {
namespace {

thread_local Release current;

}  // namespace

Release eager_release() { return current; }

ReleaseScope::ReleaseScope(Release release) : outer_(std::exchange(current, release)) {}

ReleaseScope::~ReleaseScope() { current = outer_; }

}  // namespace wootz::ops
