#include "cli/python_commands.h"

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "os/file_error.h"
#include "os/process.h"

namespace wootz::cli {
namespace {

namespace fs = std::filesystem;

/// It leaves the working folder out of the path, so that no file there is run. A build folder has
/// its package beside the program.
constexpr const char* kBootstrap = R"(
import importlib.util, runpy, sys
part = sys.argv.pop(1)
sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]
for package in ("wootz", "numpy"):
    if not importlib.util.find_spec(package):
        sys.exit(f"wootz: {sys.executable} lacks {package}; install 'wootz[{part}]' there, or name another Python in WOOTZ_PYTHON")
runpy.run_module(f"wootz.{part}", run_name="__main__")
)";

}  // namespace

bool names_language_model(const std::string& model) {
  std::error_code ignored;
  if (fs::exists(model, ignored)) return fs::is_directory(model, ignored);
  const fs::path path(model);
  const bool is_like_a_file = path.extension() == ".pt2" || path.extension() == ".wootz" ||
                              path.extension() == ".onnx" || path.is_absolute() ||
                              model.starts_with('.') || model.find('=') != std::string::npos;
  return !model.empty() && !is_like_a_file;
}

void hand_to_python(const std::string& part, std::span<const std::string> arguments) {
  const char* python = std::getenv("WOOTZ_PYTHON");
  std::vector<std::string> command{python != nullptr ? python : "python3", "-c", kBootstrap, part,
                                   own_program().parent_path() / "python"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  try {
    replace_process(command);
  } catch (const FileError& error) {
    fail(ErrorKind::OS, "this command needs Python, with the package wootz[{}]: {}", part,
         error.what());
  }
}

}  // namespace wootz::cli
