#include <algorithm>
#include <cctype>
#include <filesystem>

#include "api/load.h"
#include "api/text.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/progress.h"
#include "os/atomic_file.h"

namespace wootz::cli {
namespace {

/// "NAME=FILE", or a FILE, whose own name may have an equals sign.
MethodArchive open_argument(const std::string& argument, const std::string& output) {
  const std::string name = argument.substr(0, argument.find('='));
  const auto fits_a_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::error_code ignored;
  const bool is_named = !name.empty() && name != argument &&
                        std::ranges::all_of(name, fits_a_name) &&
                        !std::filesystem::exists(argument, ignored);
  const std::string path = is_named ? argument.substr(name.size() + 1) : argument;
  if (std::filesystem::equivalent(path, output, ignored)) {
    fail(ErrorKind::Value, "the output would replace the input '{}'", path);
  }
  return open_archive(is_named ? name : kDefaultMethod, path);
}

}  // namespace

void compile(const Request& request) {
  std::vector<MethodArchive> archives;
  for (const std::string& argument : request.archives) {
    archives.push_back(open_argument(argument, request.output));
  }
  AtomicFile file(request.output);  // first, so that a bad path costs no compilation
  const std::vector<Method> methods = with_progress("compiling " + request.output, [&] {
    return compile_methods(archives, request.targets, request.options);
  });
  with_progress("writing " + request.output, [&] {
    write_wootz_file(methods, [&](std::span<const std::byte> bytes) { file.write(bytes); });
    file.commit();
  });

  SavedFile saved{.path = request.output, .bytes = file.size()};
  for (const Method& method : methods) saved.methods.push_back(method.name);
  for (const Program& program : methods[0].programs) {
    saved.targets.push_back(to_string(program.target));
  }
  print(request.json ? as_json(saved)
                     : format("{}: {}, for {}\n", saved.path, format_bytes(saved.bytes),
                              join(saved.targets)));
}

}  // namespace wootz::cli
