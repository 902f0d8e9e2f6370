#include "runtime/sources/raw_cache.h"

#include <sys/stat.h>

#include <set>

#include "runtime/bootstrap/work_lock.h"
#include "runtime/hugging_face/helper.h"
#include "utils/checksum.h"
#include "utils/files.h"
#include "utils/host.h"
#include "utils/input_file.h"
#include "utils/output_file.h"

namespace braid {
namespace {

// Bump when the same input would tokenize differently.
constexpr int kPreparingVersion = 1;

constexpr const char* kPairName = "tokens";
constexpr const char* kListName = "entry.json";
constexpr const char* kStampsName = "by-stamp";
constexpr int64_t kHashedBytes = 4 << 20;

// A file that changed this recently may change again and keep its timestamp.
constexpr double kCoarsestFileSeconds = 2;

bool is_built_in_template(const std::string& name) { return name == "chatml" || name == "plain"; }

struct FileStats {
  std::string text;
  int64_t bytes = 0;
  double changed = 0;  // Unix time
};

FileStats stats_of(const std::vector<std::string>& files) {
  FileStats all;
  for (const std::string& file : files) {
    struct stat stats{};
    stat(file.c_str(), &stats);  // reading reports any error
    all.text += concat(std::filesystem::absolute(file), ' ', stats.st_ino, ' ', stats.st_size, ' ',
                       stats.st_ctim.tv_sec, '.', stats.st_ctim.tv_nsec, '\n');
    all.bytes += stats.st_size;
    all.changed = std::max(all.changed, static_cast<double>(stats.st_ctim.tv_sec + 1));
  }
  return all;
}

// Also hashes each file's extensions, which decide how it is read, and whether it is a duplicate.
std::string checksum_of_files(const std::vector<std::string>& files, WorkLock& lock) {
  const int64_t total = stats_of(files).bytes;
  std::set<std::filesystem::path> seen;
  std::string sums;
  std::string block;
  int64_t done = 0;
  for (const std::filesystem::path path : files) {
    const InputFile file(path);
    sums += concat(path.stem().extension(), path.extension(), seen.insert(canonical(path)).second);
    for (int64_t at = 0; at < file.size(); at += kHashedBytes) {
      block.resize(std::min(kHashedBytes, file.size() - at));
      file.read(at, block);
      sums += checksum_of(block);
      lock.advance(done += std::ssize(block), total);
    }
  }
  return checksum_of(sums);
}

// A scratch disk's purge may have deleted some of the entry's files.
std::optional<std::string> summary_if_complete(const std::filesystem::path& folder) {
  try {
    const Json list = read_json_file(folder / kListName, "data.cache");
    for (const auto& [name, bytes] : list.at("files").items()) {
      if (file_size(folder / name) != bytes) return {};
    }
    return list.at("summary").get<std::string>();
  } catch (const std::exception&) {
    return {};
  }
}

void write_list(const std::filesystem::path& folder, const std::string& summary) {
  Json list{{"summary", summary}};
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (file.is_regular_file())
      list["files"][file.path().lexically_relative(folder)] = file.file_size();
  }
  write_new_file(folder / kListName, json_text(list, 2) + '\n');
  sync_folder(folder);
}

// Names go to the helper as lists of bytes, since JSON's text must be UTF-8.
Json as_bytes(const std::vector<std::string>& names) {
  Json list = Json::array();
  for (const std::string& name : names)
    list.push_back(std::vector<uint8_t>(name.begin(), name.end()));
  return list;
}

std::filesystem::path folder_for(const DataConfig& config) {
  if (config.cache) return std::filesystem::absolute(*config.cache);
  if (const std::optional<std::filesystem::path> usual = user_cache_folder())
    return *usual / "data";
  throw InputError("raw data is prepared into a cache, and there is no HOME; set data.cache");
}

}  // namespace

RawDataCache::RawDataCache(const DataConfig& config, const Tokenizer& tokenizer,
                           std::string tokenizer_name, FlightRecorder& recorder)
    : folder_(folder_for(config)),
      tokenizer_files_(tokenizer.files_to_run()),
      tokenizer_name_(std::move(tokenizer_name)),
      settings_{{"special_tokens", config.special_tokens},
                {"skips_bad_records", config.skip_bad_records}},
      recorder_(recorder) {
  if (config.end_of_text) settings_["end_of_text"] = *config.end_of_text;
  if (config.takes_pairs) settings_["pairs"] = true;
  settings_key_ = concat(kPreparingVersion, json_text(settings_));
  for (const auto& [name, text] : tokenizer_files_) settings_key_ += name + checksum_of(text);
  if (const std::optional<std::string>& name = config.chat_template) {
    settings_["chat_template"] = *name;
    settings_key_ += is_built_in_template(*name) && !is_present(*name)
                         ? *name
                         : checksum_of(read_file(*name, "data.chat_template")) +
                               std::filesystem::path(*name).extension().string();
  }
}

PreparedEntry RawDataCache::entry_for(const DataEntry& entry, const std::vector<std::string>& files,
                                      std::string_view key) const {
  PrepareTask task{.files = files,
                   .stats = stats_of(files).text,
                   .settings = settings_,
                   .settings_key = checksum_of(settings_key_ + entry.text_field.value_or("")),
                   .label = concat("'", entry.path, "'")};
  if (entry.text_field) task.settings["text_field"] = *entry.text_field;
  try {
    return find_or_prepare(task, concat(content_checksum(task), '-', task.settings_key));
  } catch (const InputError& error) {
    throw InputError(key, ": ", error.what());
  } catch (const std::system_error& error) {
    throw InputError(key, ": cannot write in the cache '", folder_.string(),
                     "': ", error.code().message(), ". Set data.cache to another folder");
  }
}

// Memoized in a symlink whose target is the checksum, so other ranks and jobs skip the reading.
std::string RawDataCache::content_checksum(const PrepareTask& task) const {
  const std::filesystem::path link = folder_ / kStampsName / checksum_of(task.stats);
  std::error_code absent;
  if (std::string known = read_symlink(link, absent); !absent) return known;
  std::error_code ignored;  // a read-only cache may still have the entry
  create_directories(link.parent_path(), ignored);
  WorkLock lock(sibling_path(link, ".lock"), "reading " + task.label, &recorder_);
  if (std::string known = read_symlink(link, absent); !absent) return known;
  const bool has_settled = unix_time() - stats_of(task.files).changed > kCoarsestFileSeconds;
  std::string checksum = checksum_of_files(task.files, lock);
  if (has_settled) std::filesystem::create_symlink(checksum, link, ignored);
  return checksum;
}

PreparedEntry RawDataCache::find_or_prepare(const PrepareTask& task,
                                            const std::string& name) const {
  const std::filesystem::path folder = folder_ / name;
  if (!summary_if_complete(folder)) {
    WorkLock lock(sibling_path(folder, ".lock"), "preparing " + task.label, &recorder_);
    if (!summary_if_complete(folder)) prepare(task, folder, lock);
  }
  const std::optional<std::string> summary = summary_if_complete(folder);
  if (!summary) throw InputError("the cache has a damaged entry. Remove '", folder.string(), "'");
  return {folder / kPairName, task.files, *summary};
}

void RawDataCache::prepare(const PrepareTask& task, const std::filesystem::path& folder,
                           WorkLock& lock) const {
  const std::filesystem::path unfinished = sibling_path(folder, ".unfinished");
  std::error_code ignored;
  if (lock.is_exclusive()) {
    remove_all(unfinished, ignored);  // left by a killed job
    remove_all(folder, ignored);
  }
  create_directories(unfinished);
  std::optional<TemporaryFolder> work(std::in_place, unfinished);
  const std::filesystem::path tokenizer = work->path() / "tokenizer";
  const std::filesystem::path made = work->path() / "entry";
  for (const auto& [name, text] : tokenizer_files_) {
    create_directories((tokenizer / name).parent_path());
    write_atomically(tokenizer / name, text);
  }
  Json request{
      {"files", as_bytes(task.files)}, {"prefix", made / kPairName}, {"settings", task.settings}};
  request["settings"].update({{"tokenizer", tokenizer}, {"tokenizer_name", tokenizer_name_}});
  const Json reply = run_helper("prepare", "preparing " + task.label, request,
                                std::bind_front(&WorkLock::advance, &lock));
  const FileStats stats = stats_of(task.files);
  if (stats.text != task.stats)
    throw InputError(task.label, " changed while it was prepared. Start again once it is whole");
  lock.finish(stats.bytes);
  write_list(made, reply.at("summary"));
  rename(made, folder, ignored);  // without a lock, another process may have been quicker
  work.reset();
  remove(unfinished, ignored);
}

}  // namespace braid
