// CUPTI's callbacks for the driver's API, as far as they report launches and the host's waits.
#include <cupti.h>

#include <atomic>

#include "tests/simulated_gpu/device/streams.h"

// NOLINTBEGIN(readability-identifier-naming)
struct CUpti_Subscriber_st {
  CUpti_CallbackFunc callback;
  void* own;
  std::atomic<bool> is_enabled = false;
};

namespace simulated_gpu {
namespace {

std::atomic<CUpti_SubscriberHandle> subscribed = nullptr;

}  // namespace

void report_driver_call(const char* function) {
  const CUpti_Subscriber_st* const subscriber = subscribed;
  if (subscriber == nullptr || !subscriber->is_enabled) return;
  for (const CUpti_ApiCallbackSite site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
    const CUpti_CallbackData data{.callbackSite = site, .functionName = function};
    subscriber->callback(subscriber->own, CUPTI_CB_DOMAIN_DRIVER_API, 0, &data);
  }
}

extern "C" {

// cupti_callbacks.h: a process may have one subscriber.
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback,
                           void* own) {
  if (subscribed != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return subscribed = *subscriber = new CUpti_Subscriber_st{callback, own}, CUPTI_SUCCESS;
}

// It is not freed, since another thread may be about to read it.
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*subscriber*/) {
  return subscribed = nullptr, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return CUPTI_ERROR_NOT_SUPPORTED;
  return subscriber->is_enabled = enable != 0, CUPTI_SUCCESS;
}
}

}  // namespace simulated_gpu
// NOLINTEND(readability-identifier-naming)
