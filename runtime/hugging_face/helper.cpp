#include "runtime/hugging_face/helper.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "utils/files.h"
#include "utils/host.h"

namespace braid {
namespace {

constexpr const char* kHelperName = "hf_helper.py";

// A build tree has a link to it beside the programs.
std::filesystem::path helper_script() {
  for (const char* folder : {".", "../../share/braid/scripts"}) {
    const std::filesystem::path script = program_folder() / folder / kHelperName;
    if (is_present(script)) return canonical(script);
  }
  throw InputError("this Braid lacks its ", kHelperName, "; install it again");
}

std::string python_for(const std::filesystem::path& script) {
  const std::filesystem::path checkouts = script.parent_path().parent_path() / ".venv/bin/python";
  return environment_variable(kPythonVariable)
      .value_or(is_present(checkouts) ? checkouts.string() : "python3");
}

// Spawns in a new process group, with `socket` as stdin and stdout. Returns an errno.
int spawn(pid_t& pid, std::vector<std::string> words, int socket) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, socket, STDOUT_FILENO);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawnp(&pid, arguments.front(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

HelperProcess::HelperProcess(const std::string& task, std::string purpose)
    : purpose_(std::move(purpose)) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "socketpair");
  socket_ = UniqueFd(ends[0]);
  const UniqueFd helpers_end(ends[1]);
  const std::filesystem::path script = helper_script();
  const std::string python = python_for(script);
  if (const int error = spawn(pid_, {python, script, task, purpose_}, helpers_end.get())) {
    throw InputError(purpose_, " needs Python, and '", python,
                     "' cannot be run: ", errno_text(error), ". Install it, or set ",
                     kPythonVariable, " to one");
  }
}

HelperProcess::~HelperProcess() {
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void HelperProcess::send(const Json& request) const {
  const std::string line = json_text(request) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

Json HelperProcess::receive() {
  std::array<char, 1 << 16> block{};
  size_t end = unread_.find('\n');
  while (end == std::string::npos) {
    const ssize_t count = recv(socket_.get(), block.data(), block.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      throw std::runtime_error(purpose_ +
                               " has failed: its Python process was killed, or did not start");
    }
    const size_t searched = unread_.size();
    end = unread_.append(block.data(), count).find('\n', searched);
  }
  Json reply = Json::parse(std::string_view(unread_).substr(0, end));
  unread_.erase(0, end + 1);
  if (reply.contains("bad_input")) throw InputError(reply.at("bad_input").get<std::string>());
  if (reply.contains("failure"))
    throw std::runtime_error(purpose_ + " has failed: " + reply.at("failure").get<std::string>());
  return reply;
}

Json run_helper(const std::string& task, std::string purpose, const Json& request,
                const ShowProgress& show) {
  HelperProcess helper(task, std::move(purpose));
  helper.send(request);
  while (true) {
    Json reply = helper.receive();
    if (!reply.contains("done")) return reply;
    show(reply.at("done"), reply.at("total"));
  }
}

}  // namespace braid
