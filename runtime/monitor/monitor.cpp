#include "runtime/monitor/monitor.h"

#include "runtime/health/straggler_routes.h"
#include "runtime/monitor/dashboard.h"
#include "runtime/monitor/prometheus.h"
#include "utils/error.h"

namespace braid {
namespace {

std::unique_ptr<HttpServer> listen_on(const std::string& host, int port) {
  try {
    return std::make_unique<HttpServer>(host, port, AuthTokens::from_environment());
  } catch (const std::invalid_argument& error) {
    throw InputError("monitor.host: ", error.what());
  }
}

}  // namespace

std::unique_ptr<HttpServer> start_monitor(const std::string& host, int port,
                                          const Progress& progress, StragglerBoard& stragglers,
                                          ControlRequests& requests) {
  std::unique_ptr<HttpServer> server = listen_on(host, port);
  add_straggler_routes(*server, stragglers, "/ui");
  server->add_page("/ui", dashboard_page());
  server->add_get("/status", [&] {
    Json status = progress.status();
    status["stragglers"] = stragglers.view().verdict->stragglers();
    return Reply::json(status);
  });
  server->add_get("/metrics", [&] {
    return Reply{prometheus_text(progress.status(), stragglers.view()), kPrometheusType};
  });
  server->add_get("/events", [&] { return Reply::json(progress.events()); });
  server->add_get("/history",
                  [&] { return Reply::json(progress.history(MetricHistory::Range::whole_run)); });
  server->add_get("/history/latest",
                  [&] { return Reply::json(progress.history(MetricHistory::Range::latest)); });
  server->add_post("/checkpoint", [&] {
    requests.save = true;
    return Reply{"Will save a checkpoint after the current step\n"};
  });
  server->add_post("/stop", [&] {
    requests.stop = true;
    return Reply{"Will save a checkpoint and stop after the current step\n"};
  });
  server->start();
  return server;
}

}  // namespace braid
