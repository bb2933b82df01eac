// The release of PyTorch whose answers the lowerings give, where releases differ.
#pragma once

#include <compare>

namespace wootz::ops {

struct Release {
  int major = 2;
  int minor = 13;

  auto operator<=>(const Release&) const = default;
};

/// This thread's. Outside of any scope it is the default one, which the tests pin.
Release eager_release();

/// Sets this thread's release while it lives.
class ReleaseScope {
 public:
  explicit ReleaseScope(Release release);
  ReleaseScope(const ReleaseScope&) = delete;
  ReleaseScope& operator=(const ReleaseScope&) = delete;
  ~ReleaseScope();

 private:
  Release outer_;
};

}  // namespace wootz::ops
