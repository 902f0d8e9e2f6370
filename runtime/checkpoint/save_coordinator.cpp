#include "runtime/checkpoint/save_coordinator.h"

#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "utils/text.h"

namespace braid {
namespace {

constexpr std::chrono::microseconds kFirstPoll{200};
constexpr std::chrono::microseconds kLongestPoll{20'000};

// A slow disk is not a failure, and the watchdog catches a hung one.
constexpr std::chrono::days kLongestSave{7};

}  // namespace

SaveCoordinator::SaveCoordinator(c10d::Store& store, int ranks, const std::string& name)
    : store_(&store), ranks_(ranks), prefix_(concat("save ", name, '/')) {}

void SaveCoordinator::post_written(int rank, const Json& report) const {
  store_->set(concat(prefix_, rank), json_text(report));
  store_->add(prefix_ + "posted", 1);
}

void SaveCoordinator::post_failed(const Failure& failure) const {
  store_->set(prefix_ + "failure", json_text(Json::array({failure.rank, failure.message})));
  store_->add(prefix_ + "posted", 1);
}

std::optional<std::vector<Json>> SaveCoordinator::collect(
    const std::function<void(const Failure&)>& on_failure) const {
  // Poll, since a blocking wait would hold the connection that this rank's writer needs.
  bool failed = false;
  for (auto pause = kFirstPoll;; pause = std::min(2 * pause, kLongestPoll)) {
    const bool all_posted = store_->add(prefix_ + "posted", 0) == ranks_;
    if (!failed && store_->check({prefix_ + "failure"})) {
      failed = true;
      const Json failure = Json::parse(store_->get(prefix_ + "failure"));
      on_failure({failure.at(0), failure.at(1)});
    }
    if (all_posted) break;
    std::this_thread::sleep_for(pause);
  }
  std::vector<Json> reports;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (!failed) reports.push_back(Json::parse(store_->get(concat(prefix_, rank))));
    store_->deleteKey(concat(prefix_, rank));
  }
  store_->deleteKey(prefix_ + "posted");
  store_->deleteKey(prefix_ + "failure");
  return failed ? std::nullopt : std::optional(std::move(reports));
}

void SaveCoordinator::post_result(bool saved) const {
  store_->set(prefix_ + "result", saved ? "saved" : "failed");
}

bool SaveCoordinator::wait_for_result() const {
  store_->wait({prefix_ + "result"}, kLongestSave);
  return store_->get_to_str(prefix_ + "result") == "saved";
}

}  // namespace braid
