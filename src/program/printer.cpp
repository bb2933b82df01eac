#include "program/printer.h"

#include <array>

#include "base/overloaded.h"
#include "program/undo.h"

namespace wootz {
namespace {

std::string print_region(const Region& region) {
  static constexpr std::array kNames = {"input", "output", "weight", "arena"};
  return format("{}{}", kNames[static_cast<size_t>(region.kind)], region.index);
}

std::string print_address(const Address& address) {
  return format("{}[{}]", print_region(address.region), address.byte_offset);
}

std::string print_steps(const Program& program, const Steps& steps, const std::string& indent) {
  const auto block = [&](const Steps& inner) {
    return format("{{\n{}{}}}", print_steps(program, inner, indent + "  "), indent);
  };
  const Overloaded print{
      [&](const step::Launch& s) {
        return format("launch {}({}) tasks {} grain {}{}", program.kernels.at(s.kernel).name,
                      join(s.buffers, ", ", print_address), s.tasks, s.grain,
                      s.joins_previous ? " joined" : "");
      },
      [](const step::Copy& s) {
        return format("copy {} bytes to {} from {}", s.bytes, print_address(s.destination),
                      print_address(s.source));
      },
      [](const step::EvaluateSize& s) { return format("s{} = {}", s.symbol, s.value); },
      [](const step::ReadScalar& s) {
        return format("s{} = {} at {}", s.symbol, s.dtype, print_address(s.source));
      },
      [](const step::Allocate& s) {
        return format("allocate {} bytes for {}", s.bytes, print_region(s.region));
      },
      [](const step::Check& s) { return format("check {}", s.condition); },
      [&](const step::If& s) {
        if (is_undo_point(s)) return format("on failure {}", block(s.then_steps));
        return format("if {} {} else {}", s.condition, block(s.then_steps), block(s.else_steps));
      },
      [&](const step::While& s) {
        return format("while {} {} {}", block(s.test), s.condition, block(s.body));
      },
      [](const step::StartHostCall& s) {
        return format("start {} as call {}", s.function, s.ticket);
      },
      [](const step::WaitHostCall& s) { return format("wait for call {}", s.ticket); },
      [](const step::Release& s) { return format("release input{}", s.input); },
  };
  std::string text;
  for (const Step& step : steps) text += indent + std::visit(print, step.action) + '\n';
  return text;
}

}  // namespace

std::string to_string(const Program& program) { return print_steps(program, program.steps, ""); }

}  // namespace wootz
