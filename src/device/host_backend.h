// The CPU as a device. It belongs to this layer because every other device copies through it.
#pragma once

#include <memory>

#include "device/backend.h"

namespace wootz {

std::unique_ptr<Backend> make_host_backend();

}  // namespace wootz
