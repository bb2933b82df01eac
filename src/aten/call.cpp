#include "aten/call.h"

#include "aten/operator.h"
#include "aten/registry.h"

namespace wootz::ops {

Tensors call(GraphBuilder& graph, std::string_view name, const Arguments& arguments) {
  const Operator* op = find_operator(name);
  WOOTZ_ASSERT(op != nullptr && arguments.size() <= op->schema.parameters.size());
  std::vector<NamedArgument> named;
  for (const Argument& argument : arguments) {
    named.push_back({op->schema.parameters[named.size()].name, argument});
  }
  Arguments bound = op->bind(graph, named);
  return op->lower(graph, bound);
}

Argument list_argument(const Ints& values) {
  Arguments items;
  for (const int64_t value : values) items.push_back({Tensor(value)});
  return {std::move(items)};
}

}  // namespace wootz::ops
