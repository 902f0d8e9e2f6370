#include "runtime/bench/bench.h"

#include "runtime/bench/collectives.h"
#include "runtime/bench/kernel_survey.h"
#include "runtime/bench/station.h"
#include "runtime/bench/step_profile.h"
#include "runtime/config/keys.h"
#include "utils/device_facts.h"
#include "utils/gpu.h"
#include "utils/integers.h"

namespace braid {
namespace {

// Without a model. Each tensor outgrows a GPU's cache.
constexpr KernelSizes kGpuSizes{8, 4096, 2048, 8192, 128256, {32, 8, 64}};
constexpr KernelSizes kCpuSizes{4, 256, 512, 2048, 8192, {8, 4, 64}};

KernelSizes sizes_of(const Config& config, int tensor) {
  const Architecture model = config.architecture();
  return {config.train.micro_batch,
          model.sequence_length,
          model.hidden,
          model.ffn / tensor,
          divide_up(model.vocab, tensor),
          {model.heads / tensor, divide_up(model.kv_heads, tensor), model.head_dim}};
}

Json bench_kernels(const Station& station, const BenchOptions& options, const Roofline& roofline) {
  const Config& config = station.config();
  const at::Device device = station.mesh().device();
  const KernelSizes usual = device.is_cuda() ? kGpuSizes : kCpuSizes;
  const bool with_fp8 =
      options.has_model ? config.train.precision == Precision::fp8 : has_fp8(device);
  const KernelSizes sizes =
      options.has_model ? sizes_of(config, station.mesh().tensor().size()) : usual;
  return time_kernels(station.kernels(), kernel_cases(sizes, device, with_fp8), station.options(),
                      roofline, options.seconds);
}

// Those of the layout that have several ranks.
Json bench_collectives(const Mesh& mesh, const BenchOptions& options) {
  std::vector axes = options.has_model ? std::vector{Axis::tensor, Axis::context,  Axis::expert,
                                                     Axis::data,   Axis::pipeline, Axis::bridge}
                                       : std::vector{Axis::world};
  std::erase_if(axes, [&](Axis axis) { return mesh.group(axis).size() == 1; });
  Json rows = Json::array();
  for (const Axis axis : axes) {
    const Json more =
        time_collectives(mesh, axis, options.seconds / static_cast<double>(axes.size()));
    rows.insert(rows.end(), more.begin(), more.end());
  }
  return rows;
}

void bench_at(Station& station, const BenchOptions& options) {
  const Mesh& mesh = station.mesh();
  Sheet& sheet = station.sheet();
  Roofline roofline;
  station.in_turn([&] {
    roofline = Roofline::measure(station.kernels(), station.options(), options.seconds / 3);
  });
  sheet.add("device", {{"name", station.device_name()},
                       {"ranks", mesh.world().size()},
                       {"precision", config_json(station.config()).at("train").at("precision")},
                       {"product_tflop_per_s", roofline.flops_per_second / 1e12},
                       {"copy_gb_per_s", roofline.bytes_per_second / 1e9}});
  if (options.step && options.has_model)
    profile_step(station.config(), mesh, roofline, options.seconds, sheet);
  if (options.kernels && mesh.rank() == 0)
    sheet.add("kernels", bench_kernels(station, options, roofline));
  if (options.collectives) sheet.add("collectives", bench_collectives(mesh, options));
  sheet.finish();
}

}  // namespace

void bench(const Config& config, const RankEnvironment& environment, const BenchOptions& options) {
  const std::optional<Topology> topology =
      options.has_model ? std::nullopt : std::optional(Topology{.data = environment.world});
  Station::run(config, environment, topology, options.as_json,
               [&](Station& station) { bench_at(station, options); });
}

}  // namespace braid
