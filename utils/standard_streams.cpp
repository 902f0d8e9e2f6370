#include "utils/standard_streams.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <iostream>
#include <utility>

#include "utils/error.h"
#include "utils/host.h"
#include "utils/printable.h"
#include "utils/signals.h"

namespace braid {
namespace {

// Enqueues text at each newline and flush. Thread-safe, as std::cout is.
class QueueBuffer final : public std::streambuf {
 public:
  QueueBuffer(std::shared_ptr<OutputQueue> target, std::string name, bool is_for_errors)
      : queue(std::move(target)), program(std::move(name)), is_for_errors_(is_for_errors) {}

  const std::shared_ptr<OutputQueue> queue;
  const std::string program;
  std::atomic<OutputQueue::Kind> kind = OutputQueue::Kind::result;
  std::atomic<const char*> kept_controls = "\t\n";  // null: nothing is escaped

 private:
  std::streamsize xsputn(const char* text, std::streamsize count) override {
    const std::string_view more(text, count);
    {
      const std::scoped_lock lock(mutex_);
      unsent_ += more;
    }
    return !more.ends_with('\n') || sync() == 0 ? count : 0;
  }

  int_type overflow(int_type code) override {
    if (code == traits_type::eof()) return traits_type::not_eof(code);
    const char letter = traits_type::to_char_type(code);
    return xsputn(&letter, 1) == 1 ? code : traits_type::eof();
  }

  int sync() override {
    std::unique_lock lock(mutex_);
    const std::string text = std::exchange(unsent_, "");
    lock.unlock();
    if (text.empty()) return 0;
    const char* const kept = kept_controls;
    queue->add(kept != nullptr ? printable(text, kept) : text, kind);
    if (kind == OutputQueue::Kind::result) queue->await_room();
    if (!is_for_errors_) return queue->losses().has_lost_result ? -1 : 0;
    queue->await_unless_stalled();  // this may be the last output before an abort
    return 0;
  }

  bool is_for_errors_;
  std::mutex mutex_;
  std::string unsent_;
};

QueueBuffer& buffer_of(const std::ostream& stream) {
  return dynamic_cast<QueueBuffer&>(*stream.rdbuf());
}

// Files are written at once, and so keep their order without a shared queue.
bool have_one_reader() {
  struct stat output{};
  struct stat errors{};
  fstat(STDOUT_FILENO, &output);
  fstat(STDERR_FILENO, &errors);
  return !S_ISREG(output.st_mode) && output.st_dev == errors.st_dev &&
         output.st_ino == errors.st_ino &&
         fcntl(STDOUT_FILENO, F_GETFL) == fcntl(STDERR_FILENO, F_GETFL);
}

std::string loss_text(const OutputQueue::Losses& losses) {
  return concat(losses.has_lost_result ? "cannot write the standard output"
                                       : concat("dropped ", counted(losses.log_lines, "line"),
                                                " of the standard output"),
                ": ", losses.error != 0 ? errno_text(losses.error) : "it is not being read");
}

}  // namespace

// The buffers are leaked, since other threads and static destructors use the streams until exit.
void take_over_standard_streams(const std::string& program) {
  std::signal(SIGPIPE, SIG_IGN);  // a closed console or socket must not end a job without a word
  fill_closed_standard_streams();
  const auto output = std::make_shared<OutputQueue>(STDOUT_FILENO);
  const auto errors = have_one_reader() ? output : std::make_shared<OutputQueue>(STDERR_FILENO);
  std::cout.rdbuf(new QueueBuffer(output, program, /*is_for_errors=*/false));
  std::cerr.rdbuf(new QueueBuffer(errors, program, /*is_for_errors=*/true));
}

void treat_standard_streams_as_logs() {
  buffer_of(std::cout).kind = buffer_of(std::cerr).kind = OutputQueue::Kind::log;
}

void treat_standard_output_as_data() {
  if (isatty(STDOUT_FILENO) != 1) buffer_of(std::cout).kept_controls = nullptr;
}

OutputQueue& queue_of(const std::ostream& stream) { return *buffer_of(stream).queue; }

int finish_standard_streams(int status) {
  auto* const output = dynamic_cast<QueueBuffer*>(std::cout.rdbuf());
  if (output == nullptr) return status;
  const auto always = [] { return true; };
  output->pubsync();
  output->queue->finish(always);
  const OutputQueue::Losses losses = output->queue->losses();
  // No message if the reader has left, as `head` does, or if a log's descriptor was closed.
  const bool has_lost_lines = losses.log_lines > 0 && losses.error != EBADF;
  if ((losses.has_lost_result || has_lost_lines) && losses.error != EPIPE)
    std::cerr << concat(output->program, ": ", loss_text(losses), '\n');
  queue_of(std::cerr).finish(always);
  if (status != 0 || !losses.has_lost_result) return status;
  return losses.error == EPIPE ? kSignalStatus + SIGPIPE : kExitFailed;
}

}  // namespace braid
