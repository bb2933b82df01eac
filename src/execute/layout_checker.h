#pragma once

#include <string_view>

#include "execute/tensor_view.h"
#include "program/layout_rule.h"

namespace wootz {

/// Throws if `input`, which is called `name`, breaks the rule. A wrong rank is left to other
/// checks.
void check_layout(const LayoutRule& rule, std::string_view name, const TensorView& input);

}  // namespace wootz
