// The two expression languages of a .pt2 file: SymPy's sizes and Python's guards.
#include <array>

#include "fuzzing.h"
#include "import/pt2/guards.h"
#include "import/pt2/symbols.h"

namespace wootz::pt2 {
namespace {

void read_size(std::string_view text) {
  ExportedProgram program;
  program.ranges = {{"s1", {2, 100}}, {"s2", {3, INT64_MAX}}};
  GraphBuilder graph;
  Symbols symbols(program);
  symbols.define_from_input(graph, {5, "Symbol('s1')"});
  const Size size{9, std::string(text)};
  symbols.define_from_input(graph, size);
  const Sym value = symbols.evaluate(size);
  to_string(value);
  value.bounds();
  value.hint();
  value.evaluate(std::array<int64_t, 2>{5, 4});
}

void read_guard(std::string_view text) {
  GraphBuilder graph;
  graph.graph().symbol_count = 2;
  const Shape shape{Sym::symbol(0, {0, INT64_MAX}, 2), Sym::symbol(1, {1, 64}, 2)};
  const Tree options{.kind = Tree::Kind::Dict, .keys = {"n"}, .children = {{.value = int64_t{3}}}};
  const Signature signature{.parameters = {{"x", {Tree::Kind::Tensor, 0}}, {"options", options}}};
  check_guard(graph, text, signature, {{graph, graph.input("x", DType::Float32, shape)}});
  verify(graph.finish());
}

}  // namespace
}  // namespace wootz::pt2

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  wootz::accept_or_refuse([&] { wootz::pt2::read_size(text); });
  return wootz::accept_or_refuse([&] { wootz::pt2::read_guard(text); });
}
