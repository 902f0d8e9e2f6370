#include "runtime/monitor/data_fingerprints.h"

#include "utils/files.h"
#include "utils/json_text.h"
#include "utils/run_files.h"

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataPosition::File, path, fingerprint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataFingerprints::Set, name, files, samples, curve)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataFingerprints, directory, training, validation)

namespace {

FileFingerprints absolute_files_of(const Corpus& corpus) {
  FileFingerprints files = files_of(corpus);
  for (DataPosition::File& file : files)
    file.path = valid_utf8(std::filesystem::absolute(file.path).lexically_normal());
  return files;
}

}  // namespace

DataFingerprints DataFingerprints::of(const DataConfig& config, const TrainConfig& train,
                                      const Datasets& data) {
  DataFingerprints record{std::filesystem::current_path()};
  auto corpus = data.corpora().begin();
  for (size_t i = 0; i < config.train.size(); ++i)
    record.training.push_back(absolute_files_of(*corpus++));
  for (const ValidationSet& set : data.validation()) {
    const int64_t count = std::min(set.order.per_epoch(), train.samples_to_evaluate());
    record.validation.push_back(
        {valid_utf8(set.name),
         corpus != data.corpora().end() ? absolute_files_of(*corpus++) : FileFingerprints(),
         concat(count, " of ", std::hex, set.fingerprint())});
  }
  return record;
}

std::optional<DataFingerprints> DataFingerprints::read(const std::filesystem::path& run) {
  try {
    return SortedJson::parse(read_file(run / kDataRecordName, "run")).get<DataFingerprints>();
  } catch (const InputError&) {
    return {};
  } catch (const SortedJson::exception&) {
    return {};
  }
}

void DataFingerprints::write(const std::filesystem::path& run) const {
  write_atomically(run / kDataRecordName, json_text(SortedJson(*this)) + '\n');
}

void DataFingerprints::check_restart(const DataFingerprints& earlier,
                                     const std::filesystem::path& run) const {
  for (const FileFingerprints& then : earlier.training) {
    // Finds the entry by its first file, since the entries may have been reordered.
    const auto begins_alike = [&](const FileFingerprints& now) {
      return std::ranges::count(then, now.front().path, &DataPosition::File::path) > 0;
    };
    const auto now = std::ranges::find_if(training, begins_alike);
    const auto how = now != training.end() ? describe_file_changes(*now, then) : std::nullopt;
    if (!how) continue;
    throw InputError("data.train has changed since this run's last job began: ", *how,
                     ". Or, to start the run on the data as it is, remove ",
                     shell_quote(run / kDataRecordName));
  }
}

std::vector<std::string> DataFingerprints::check_resume(const DataFingerprints& earlier) {
  std::vector<std::string> notices;
  for (const Set& then : earlier.validation) {
    const auto now = std::ranges::find(validation, then.name, &Set::name);
    if (now == validation.end()) {
      validation.push_back(then);  // it may come back
      continue;
    }
    if (const std::optional<std::string> file = replaced_file(now->files, then.files)) {
      throw InputError("data.validation: '", *file,
                       "' has been replaced since this run evaluated '", then.name,
                       "' on it. Put that back or, for a new curve, give the set another ",
                       R"(name, as in {"path": ..., "name": "new"})");
    }
    now->curve = then.curve;
    if (now->samples == then.samples) continue;
    notices.push_back(concat("the evaluation", then.name.empty() ? "" : " of '" + then.name + "'",
                             " has other samples than before, so its losses begin curve ",
                             ++now->curve));
  }
  return notices;
}

const DataFingerprints::Set* DataFingerprints::set_named(const std::string& name) const {
  const auto set = std::ranges::find(validation, valid_utf8(name), &Set::name);
  return set != validation.end() ? &*set : nullptr;
}

}  // namespace braid
