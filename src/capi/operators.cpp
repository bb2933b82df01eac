#include <vector>

#include "base/error.h"
#include "capi/boundary.h"
#include "execute/host_call.h"
#include "execute/operator_schema.h"

using namespace wootz;
using namespace wootz::capi;

wootz_status wootz_register_op(const char* schema, wootz_op op, void* context,
                               wootz_release release) {
  return guarded([&] {
    const std::shared_ptr<void> owner = owner_of(context, release);
    const OperatorSchema parsed = OperatorSchema::parse(required(schema, "schema"));
    const auto call = [op, context, owner, name = parsed.name](std::span<const Buffer> arguments,
                                                               std::span<const Buffer> results) {
      std::vector<wootz_tensor> tensors;
      tensors.reserve(arguments.size() + results.size());
      for (const Buffer& argument : arguments) tensors.push_back(describe(argument));
      for (const Buffer& result : results) tensors.push_back(describe(result));
      const char* failure = op(context, tensors.data(), arguments.size(),
                               tensors.data() + arguments.size(), results.size());
      if (failure != nullptr) fail(ErrorKind::Runtime, "the operator {} failed: {}", name, failure);
      return HostCallWait();
    };
    register_operator(parsed, op != nullptr ? HostFunction(call) : nullptr);
  });
}
