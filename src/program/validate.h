#pragma once

#include "program/program.h"
#include "program/signature.h"

namespace wootz {

/// Throws a Value error unless every kernel, region and symbol that the Program names exists.
void validate_program(const Program& program);
/// The same for the inputs and outputs that the signature names.
void validate_signature(const Signature& signature, const Program& program);

}  // namespace wootz
