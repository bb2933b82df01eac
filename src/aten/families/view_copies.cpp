// The `_copy` form of each view: the same elements, in memory of their own.
#include <string>

#include "aten/families/families.h"

namespace wootz::ops {
namespace {

std::string without_aliases(std::string schema) {
  for (const std::string_view mark : {"(a)", "(a -> *)"}) {
    for (size_t at = schema.find(mark); at != std::string::npos; at = schema.find(mark))
      schema.erase(at, mark.size());
  }
  return schema;
}

}  // namespace

void declare_view_copies(Family& ops, const std::deque<Operator>& declared) {
  for (const char* name : {"alias", "detach", "diagonal", "expand", "narrow", "permute", "select",
                           "slice", "split_with_sizes", "split", "squeeze", "t", "transpose",
                           "unbind", "unfold", "unsqueeze", "view"}) {
    // By number, since declaring adds to the same list.
    for (size_t i = 0, count = declared.size(); i < count; ++i) {
      const Operator& view = declared[i];
      if (view.schema.name != format("aten.{}", name) || view.schema.overload == "sizes") continue;
      std::string schema = without_aliases(view.declaration);
      ops.declare(schema.insert(std::string_view(name).size(), "_copy"), view.compute,
                  view.lowering, view.samples)
          .properties = view.properties;
    }
  }
}

}  // namespace wootz::ops
