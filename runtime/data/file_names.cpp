#include "runtime/data/file_names.h"

#include <glob.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <set>

#include "utils/error.h"
#include "utils/files.h"
#include "utils/json_text.h"

namespace braid {
namespace {

constexpr int64_t kMaxAlternatives = 16'384;

// Maps any file of a .bin/.idx pair to its .idx. Other paths are unchanged.
std::string leading_file(const std::string& path) {
  for (const std::string_view suffix : {kTokensSuffix, kMaskSuffix, kMetadataSuffix}) {
    if (!path.ends_with(suffix)) continue;
    std::string index = path.substr(0, path.size() - suffix.size()) + kIndexSuffix;
    if (is_present(index)) return index;
  }
  return path;
}

// Brace expansion. GLOB_BRACE would silently skip an alternative that matches nothing.
void for_each_alternative(const std::string& pattern,
                          const std::function<void(const std::string&)>& visit) {
  const size_t close = pattern.find('}');
  const size_t open = pattern.rfind('{', close);
  if (close == std::string::npos || open == std::string::npos) return visit(pattern);
  for (size_t begin = open + 1; begin <= close;) {
    const size_t end = pattern.find_first_of(",}", begin);
    for_each_alternative(
        pattern.substr(0, open) + pattern.substr(begin, end - begin) + pattern.substr(close + 1),
        visit);
    begin = end + 1;
  }
}

// Folders end with a slash.
std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t matches{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&matches, globfree);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only GLOB_TILDE makes it so
  if (glob(pattern.c_str(), GLOB_MARK | GLOB_NOSORT, nullptr, &matches) != 0) return {};
  return {matches.gl_pathv, matches.gl_pathv + matches.gl_pathc};
}

// As in Python and bash, ** matches any number of folders.
void add_matches(const std::string& pattern, std::set<std::string>& files) {
  const size_t stars = concat('/', pattern, '/').find("/**/");
  if (stars == std::string::npos) {
    for (const std::string& path : matches_of(pattern)) {
      if (!path.ends_with('/')) files.insert(leading_file(path));
    }
    return;
  }
  const std::string below = stars + 2 < pattern.size() ? pattern.substr(stars + 3) : "*";
  std::set<std::filesystem::path> seen;  // symlinks may form a cycle
  for (std::string above = pattern.substr(0, stars);; above += "*/") {
    bool has_new_folder = false;
    for (const std::string& folder : matches_of(above + '.'))
      has_new_folder |= seen.insert(std::filesystem::weakly_canonical(folder)).second;
    if (!has_new_folder) return;
    add_matches(above + below, files);
  }
}

// For a folder from Hugging Face datasets' save_to_disk(), which may also hold cache files.
std::vector<std::string> shards_of_dataset(const std::filesystem::path& folder,
                                           std::string_view key) {
  const Json state = read_json_file(folder / "state.json", key);
  std::vector<std::string> shards;
  for (const Json& shard : state.contains("_data_files") ? state.at("_data_files") : Json()) {
    if (shard.contains("filename") && shard.at("filename").is_string())
      shards.push_back(folder / shard.at("filename").get<std::string>());
  }
  if (shards.empty())
    throw InputError(key, ": '", folder.string(),
                     "' is a folder, and its state.json lists no files");
  return shards;
}

}  // namespace

std::vector<std::string> find_data_files(const std::string& entry, std::string_view key) {
  if (is_present(entry + kIndexSuffix)) return {entry + kIndexSuffix};
  if (std::error_code ignored; std::filesystem::is_directory(entry, ignored)) {
    if (is_present(std::filesystem::path(entry) / "state.json"))
      return shards_of_dataset(entry, key);
    if (is_present(std::filesystem::path(entry) / "dataset_dict.json")) {
      throw InputError(key, ": '", entry, "' has several splits. Name one, as in '",
                       (std::filesystem::path(entry) / "train").string(), "'");
    }
    throw InputError(key, ": '", entry, "' is a folder. Name its files with a glob, as in '",
                     (std::filesystem::path(entry) / "*").string(), "'");
  }
  if (is_present(entry)) return {leading_file(entry)};
  if (is_present(entry + kTokensSuffix)) return {entry + kTokensSuffix};
  if (const std::string usual = entry + "_text_document"; is_present(usual + kIndexSuffix))
    throw InputError(key, ": there is no '", entry, "'. Did you mean '", usual, "'?");
  if (entry.find_first_of("*?[{") == std::string::npos) return {leading_file(entry)};

  std::set<std::string> files;
  int64_t alternatives = 0;
  for_each_alternative(entry, [&](const std::string& pattern) {
    if (++alternatives > kMaxAlternatives) {
      throw InputError(key, ": the braces in '", entry, "' make over ",
                       with_commas(kMaxAlternatives), " patterns; use * instead");
    }
    std::set<std::string> matches;
    add_matches(pattern, matches);
    if (matches.empty()) add_matches(pattern + kIndexSuffix, matches);  // as a glob of prefixes
    if (matches.empty())
      throw InputError(key, ": no file matches '", pattern, "'", relative_paths_hint());
    files.merge(matches);
  });
  return {files.begin(), files.end()};
}

}  // namespace braid
