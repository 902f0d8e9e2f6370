#include "utils/gpu_call_counter.h"

#include <cupti.h>

#include "utils/text.h"

namespace braid {

// The runtime's calls, and so the libraries', all end in the driver's.
GpuCallCounter::GpuCallCounter() {
  const CUpti_CallbackFunc count = [](void* own, CUpti_CallbackDomain, CUpti_CallbackId,
                                      const void* data) {
    State& state = *static_cast<State*>(own);
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    if (call.callbackSite != CUPTI_API_ENTER || std::this_thread::get_id() != state.thread) return;
    if (contains_any(call.functionName, {"Launch", "Memcpy", "Memset"})) ++state.calls.launches;
    if (contains_any(call.functionName, {"Synchronize"})) ++state.calls.host_waits;
  };
  CUpti_SubscriberHandle subscriber = nullptr;
  if (cuptiSubscribe(&subscriber, count, state_.get()) != CUPTI_SUCCESS) return;
  subscription_ = std::shared_ptr<CUpti_Subscriber_st>(subscriber, cuptiUnsubscribe);
  if (cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API) != CUPTI_SUCCESS)
    subscription_.reset();
}

}  // namespace braid
