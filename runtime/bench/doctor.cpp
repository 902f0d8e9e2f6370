#include "runtime/bench/doctor.h"

#include <torch/version.h>

#include "parallel/comm/gather.h"
#include "runtime/bench/bench_context.h"
#include "runtime/bench/collectives.h"
#include "runtime/bench/faults.h"
#include "runtime/bench/kernel_bench.h"
#include "runtime/health/gpu_sensors.h"
#include "utils/gpu.h"

namespace braid {
namespace {

// Healthy GPUs of one model differ by a few percent. CPUs are shared, and vary far more.
constexpr double kMinGpuRatio = 0.85;
constexpr double kMinCpuRatio = 0.5;
constexpr double kSecondsOnGpu = 2;
constexpr double kSecondsOnCpu = 0.5;

Json library_versions(at::Device device) {
  Json versions{{"braid", BRAID_VERSION}, {"libtorch", TORCH_VERSION}};
  if (!device.is_cuda()) return versions;
  const auto [driver, runtime, cublas, cudnn, nccl] = gpu_versions();
  versions.update({{"driver_cuda", driver},
                   {"cuda", runtime},
                   {"cublas", cublas},
                   {"cudnn", cudnn},
                   {"nccl", nccl}});
  return versions;
}

RankDiagnostics own_diagnostics(const BenchContext& context, const Json& kernels) {
  const at::Device device = context.mesh().device();
  RankDiagnostics own{host_name(), context.device_name(), json_text(library_versions(device))};
  for (const Json& row : kernels) {
    if (row.at("agrees") == true) continue;
    own.wrong_kernels.push_back(concat(row.at("kernel").get<std::string>(), " in ",
                                       row.at("precision").get<std::string>()));
  }
  context.take_turns([&] {
    const Roofline rates = Roofline::measure(context.kernels(), context.options(),
                                             device.is_cuda() ? kSecondsOnGpu : kSecondsOnCpu);
    own.flops_per_second = rates.flops_per_second;
    own.bytes_per_second = rates.bytes_per_second;
    if (device.is_cuda())
      own.throttling = GpuSensors(gpu_properties(device.index()).uuid).read().throttle_reasons();
  });
  // A kernel that fell back to the reference passed the check above, but is still a fault.
  if (const KernelVerifier* const verifier = context.kernels().verifier())
    std::ranges::copy(verifier->wrong(), std::back_inserter(own.wrong_kernels));
  return own;
}

// An all-gather.
std::vector<RankDiagnostics> gather_diagnostics(const Mesh& mesh, const RankDiagnostics& own) {
  const Json row{
      own.host,          own.device,    own.versions, own.flops_per_second, own.bytes_per_second,
      own.wrong_kernels, own.throttling};
  const std::string rows = join(gather_text(mesh.world(), mesh.device(), json_text(row)), ",");
  std::vector<RankDiagnostics> all;
  for (const Json& one :
       Json::parse(broadcast_text(mesh.world(), mesh.device(), '[' + rows + ']'))) {
    auto& [host, device, versions, flops, bytes, wrong_kernels, throttling] = all.emplace_back();
    unpack(one, host, device, versions, flops, bytes, wrong_kernels, throttling);
  }
  return all;
}

std::vector<LinkRate> measure_links(const Mesh& mesh,
                                    const std::vector<RankDiagnostics>& diagnostics) {
  std::vector<std::string> hosts(diagnostics.size());
  std::ranges::transform(diagnostics, hosts.begin(), &RankDiagnostics::host);
  std::vector<LinkRate> links;
  for (const int peer : link_peers(hosts, mesh.rank())) {
    HostAllGather round = HostAllGather::of(mesh.world(), mesh.device(),
                                            LinkRate{mesh.rank(), peer, time_link(mesh, peer)});
    std::ranges::copy_if(round.read<LinkRate>(), std::back_inserter(links),
                         [](const LinkRate& link) { return link.from < link.to; });
  }
  std::ranges::sort(links, {}, [](const LinkRate& link) { return std::pair(link.from, link.to); });
  return links;
}

template <class Item, class Row>
Json rows_of_each(const std::vector<Item>& items, const Row& row) {
  Json rows = Json::array();
  for (const Item& item : items) rows.push_back(row(item));
  return rows;
}

void give_verdict(ReportWriter& report, const std::vector<MachineFault>& faults) {
  report.add("faults", rows_of_each(faults, [](const MachineFault& fault) {
               return Json{{"ranks", fault.ranks}, {"fault", fault.text}};
             }));
  report.add("verdict", {{"healthy", faults.empty()}});
  report.finish();
  if (faults.empty()) return;
  throw FailureError(
      {.message = concat(faults.front().text,
                         faults.size() > 1
                             ? concat(" (and ", counted(std::ssize(faults) - 1, "more fault"), ")")
                             : ""),
       .ranks = faults.front().ranks});
}

void run_checks(BenchContext& context) {
  const Mesh& mesh = context.mesh();
  ReportWriter& report = context.report();
  report.add("versions", library_versions(mesh.device()));
  const Json kernels = check_kernels(context.kernels(), mesh.device());
  report.add("kernels", kernels);
  const std::vector<RankDiagnostics> diagnostics =
      gather_diagnostics(mesh, own_diagnostics(context, kernels));
  report.add("devices", rows_of_each(diagnostics, [&](const RankDiagnostics& one) {
               return Json{{"rank", &one - diagnostics.data()},
                           {"host", one.host},
                           {"device", one.device},
                           {"product_tflop_per_s", one.flops_per_second / 1e12},
                           {"copy_gb_per_s", one.bytes_per_second / 1e9},
                           {"wrong_kernels", one.wrong_kernels.size()}};
             }));
  std::vector<LinkRate> links = measure_links(mesh, diagnostics);
  report.add("links", rows_of_each(links, [](const LinkRate& link) {
               return Json{
                   {"from", link.from}, {"to", link.to}, {"gb_per_s", link.bytes_per_second / 1e9}};
             }));
  if (context.ranks_share_devices()) links.clear();  // their rates only show the sharing
  if (mesh.rank() != 0) return;
  give_verdict(report, find_faults(diagnostics, links,
                                   mesh.device().is_cuda() ? kMinGpuRatio : kMinCpuRatio));
}

}  // namespace

void run_doctor(const Config& config, const RankEnvironment& environment, bool as_json) {
  BenchContext::run(config, environment, Topology{.data = environment.world}, as_json, run_checks);
}

}  // namespace braid
