#include "runtime/hugging_face/hub.h"

#include <algorithm>
#include <array>

#include "runtime/hugging_face/helper.h"
#include "runtime/launch/environment.h"
#include "runtime/launch/work_lock.h"
#include "utils/checksum.h"
#include "utils/files.h"

namespace braid {
namespace {

constexpr size_t kCommitDigits = 40;

bool is_part_of_hub_name(std::string_view part) {
  const auto is_word = [](unsigned char letter) { return isalnum(letter) != 0 || letter == '_'; };
  return !part.empty() && is_word(part.front()) && std::ranges::all_of(part, [&](char letter) {
    return is_word(letter) || letter == '.' || letter == '-';
  });
}

bool has_form_of_hub_name(std::string_view name) {
  const std::string_view model = name.substr(0, name.find('@'));
  const size_t slash = model.find('/');
  return !name.ends_with('@') && is_part_of_hub_name(model.substr(0, slash)) &&
         is_part_of_hub_name(model.substr(slash + 1));
}

Json ask_hub(const std::string& name, HubPart part, FlightRecorder* recorder) {
  constexpr std::array kParts{"cached", "tokenizer", "weights"};
  const Json request{{"name", name}, {"part", kParts.at(static_cast<size_t>(part))}};
  std::optional<std::filesystem::path> answer;
  if (const auto shared = environment_variable(kLauncherFolderVariable))
    answer = std::filesystem::path(*shared) / ("hub-" + checksum_of(json_text(request)));
  WorkLock lock(answer ? std::optional(sibling_path(*answer, ".lock")) : std::nullopt,
                concat("downloading '", name, "'"), recorder);
  if (answer && is_present(*answer)) return read_json_file(*answer, "the Hub's answer");
  Json reply = run_helper("hub", concat("'", name, "' is no folder here, and the Hub's client"),
                          request, std::bind_front(&WorkLock::advance, &lock));
  if (answer && lock.is_exclusive()) write_atomically(*answer, json_text(reply));
  return reply;
}

}  // namespace

bool is_hub_name(const std::string& name) {
  const bool has_revision = name.find('@') != std::string::npos;
  return has_form_of_hub_name(name) &&
         !is_present(has_revision ? name : name.substr(0, name.find('/')));
}

bool is_pinned(const std::string& name) {
  const size_t mark = name.rfind('@');
  return mark != std::string::npos && is_hub_name(name) &&
         name.size() - mark - 1 == kCommitDigits &&
         name.find_first_not_of("0123456789abcdef", mark + 1) == std::string::npos;
}

Snapshot fetch_snapshot(const std::string& name, HubPart part, std::string_view role,
                        FlightRecorder* recorder) {
  try {
    const Json reply = ask_hub(name, part, recorder);
    const std::string folder = reply.at("folder");
    const std::string commit = std::filesystem::path(folder).filename();
    return {is_pinned(name) ? name : concat(name, '@', commit), folder, reply.at("has_weights")};
  } catch (const InputError& error) {
    throw InputError(role, ": ", error.what());
  }
}

std::string folder_named(const std::string& name, HubPart part, std::string_view role) {
  return is_hub_name(name) ? fetch_snapshot(name, part, role).folder : name;
}

std::string hub_name_hint(const std::string& path) {
  if (!has_form_of_hub_name(path) || is_present(path)) return "";
  return concat(". For the Hub's model of that name, write ", path, "@main");
}

}  // namespace braid
