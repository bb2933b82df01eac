#include "os/process.h"

#include <unistd.h>

#include "os/file_error.h"

namespace wootz {

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

void replace_process(std::vector<std::string> arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  throw FileError("run", arguments[0]);
}

}  // namespace wootz
