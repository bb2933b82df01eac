// How a call changes its state and its written inputs either wholly or not at all.
//
// A Program's steps have two parts. The first may fail or be interrupted, and writes to an input
// only after an *undo point*, which holds the steps that put the old contents back. The second
// part, the *commit*, makes the other writes, and always runs to its end.
//
// An undo point is an If, among the Program's outermost steps, whose condition is the constant 0.
// So whatever walks a Program reaches its steps, and a reader that has no undo passes over it.
#pragma once

#include <cstddef>

#include "program/program.h"

namespace wootz {

/// If the call fails between here and the commit, `undo` runs, before that of earlier points.
Step undo_point(Steps undo);
bool is_undo_point(const step::If& branch);

/// Where the commit starts: after the last undo point, and the last step that bad data can make
/// fail. It is empty if no input is written.
size_t start_of_commit(const Program& program);

}  // namespace wootz
