// Serves several sessions of a model with state at once: each has a thread and a clone, and all
// share the code and the weights. Session N passes three inputs filled with N, and prints the first
// element of its last answer. The model takes one float32 tensor of fixed shape.
//
//   ./sessions model.wootz
#include <cstdio>
#include <exception>
#include <future>
#include <vector>
#include <wootz/wootz.hpp>

namespace {

float serve(const wootz::Model& session, float value) {
  const wootz::Buffer input(wootz::dtype_of<float>(), session.inputs().at(0).shape);
  for (int64_t i = 0; i < input.num_elements(); ++i) input.data<float>()[i] = value;
  const std::vector<wootz::Buffer> outputs = session(input);
  session.run({input}, outputs);  // later calls reuse the outputs
  session.run({input}, outputs);
  return *outputs.at(0).data<float>();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: sessions MODEL\n", stderr);
    return 2;
  }
  try {
    wootz::Options options;
    options.threads = 1;  // the sessions fill the cores
    const wootz::Model model(argv[1], options);
    std::vector<std::future<float>> answers;
    for (const float value : {1.0F, 2.0F, 3.0F, 4.0F}) {
      answers.push_back(std::async(std::launch::async, serve, model.clone(), value));
    }
    for (std::future<float>& answer : answers) std::printf("%g\n", answer.get());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sessions: %s\n", error.what());
    return 1;
  }
}
