#pragma once

#include <string_view>

#include "runtime/layout_rule.h"
#include "runtime/tensor_view.h"

namespace wootz {

/// Throws if `input`, which is called `name`, breaks the rule. A wrong rank is left to other
/// checks.
void check_layout(const LayoutRule& rule, std::string_view name, const TensorView& input);

}  // namespace wootz
