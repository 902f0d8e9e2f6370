#include "utils/files.h"

#include <c10/util/ScopeExit.h>
#include <glob.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <random>

#include "utils/host.h"

namespace braid {

InputError unreadable(const std::filesystem::path& path, std::string_view role, int code) {
  const std::string where = code == ENOENT && path.is_relative() ? relative_paths_hint() : "";
  return InputError(role, ": cannot read '", path.string(), "': ", errno_text(code), where);
}

std::string read_file(const std::filesystem::path& path, std::string_view role) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw unreadable(path, role, errno);
  if (std::filesystem::is_directory(path)) throw unreadable(path, role, EISDIR);
  std::string text;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()).gcount() > 0) {
    if (std::ssize(text.append(block.data(), file.gcount())) <= kLargestWholeFile) continue;
    throw InputError(role, ": '", path.string(), "' has over ", kLargestWholeFile >> 20,
                     " MiB, which is more than such a file may have. Is it the right one?");
  }
  if (file.bad()) throw unreadable(path, role, errno);
  return text;
}

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(path, ignored);
}

std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::string head = path.substr(0, path.find('/'));
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it reads the environment, as getenv() does
  if (glob(head.c_str(), GLOB_TILDE_CHECK, nullptr, &found) == 0)
    return found.gl_pathv[0] + path.substr(head.size());
  throw InputError("'", path, "' begins with a home folder that is not known; write it out, or ",
                   "begin with ./ if the ~ is part of a name");
}

std::filesystem::path sibling_path(const std::filesystem::path& folder, std::string_view suffix) {
  const bool has_name =
      (folder / "").parent_path().filename().string().find_first_not_of('.') != std::string::npos;
  return ((has_name ? folder : absolute(folder).lexically_normal()) / "").parent_path() += suffix;
}

std::filesystem::path program_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

std::optional<std::filesystem::path> user_cache_folder() {
  for (const auto& [variable, rest] :
       {std::pair{"XDG_CACHE_HOME", "braid"}, {"HOME", ".cache/braid"}}) {
    if (const auto value = environment_variable(variable))
      return std::filesystem::path(*value) / rest;
  }
  return {};
}

std::string relative_paths_hint() {
  return concat(" (paths are relative to ", std::filesystem::current_path().string(), ")");
}

void write_atomically(const std::filesystem::path& path, std::string_view text) {
  // A name for each writer: with one, a writer could rename a file that another has just emptied.
  const std::filesystem::path partial =
      concat(path.string(), '.', std::hex, std::random_device()(), ".partial");
  const auto clean_up = c10::make_scope_exit([&] { std::remove(partial.c_str()); });
  std::ofstream file(partial, std::ios::binary);
  file << text;
  file.close();
  if (!file) throw std::system_error(errno, std::generic_category(), "writing " + path.string());
  std::filesystem::rename(partial, path);
}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::string name = parent / "braid-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "creating " + name);
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace braid
