#include "runtime/bench/kernel_cases.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "kernels/adamw.h"
#include "kernels/attention/full_qk_norm.h"
#include "kernels/attention/merge.h"
#include "kernels/attention/qk_norm.h"
#include "kernels/attention/sinks.h"
#include "kernels/cross_entropy.h"
#include "kernels/embedding.h"
#include "kernels/experts.h"
#include "kernels/gemm/grouped_gemm.h"
#include "kernels/gemm/linear.h"
#include "kernels/hash.h"
#include "kernels/muon.h"
#include "kernels/nf4.h"
#include "kernels/norm.h"

namespace braid {
namespace {

using Tensors = KernelCase::Tensors;
using Cases = std::vector<KernelCase>;
using Extents = std::vector<int64_t>;

constexpr double kEps = 1e-5;
constexpr int64_t kMaxLogits = 1 << 28;

at::Tensor float_zeros(at::IntArrayRef shape, const at::Tensor& beside) {
  return at::zeros(shape, beside.options().dtype(at::kFloat));
}

// The operations that take an Epilogue: plain, or casting to FP8 with `cast`'s amax and scale.
Cases row_cases(const KernelSizes& sizes, at::Device device, const Epilogue& cast) {
  const int64_t tokens = sizes.tokens();
  const Extents stream{tokens, sizes.hidden};
  const Extents inner{tokens, sizes.ffn};
  const Extents gated{tokens, 2 * sizes.ffn};
  const Extents keys{tokens, sizes.heads.keys * sizes.heads.size};
  const auto summing = [cast](const at::Tensor& like, int64_t width) {
    return Epilogue{float_zeros({width}, like), cast.amax, cast.scale_inv, at::kFloat8_e5m2};
  };
  const auto forward = [cast](Activation kind) {
    return [=](Kernels k, const Tensors& x) {
      return Tensors{activation_forward(k, kind, x[0], cast)};
    };
  };
  const auto backward = [summing](Activation kind) {
    return [=](Kernels k, const Tensors& x) {
      const Epilogue epilogue = summing(x[0], x[0].size(1));
      return Tensors{activation_backward(k, kind, x[0], x[1], epilogue), epilogue.column_sums};
    };
  };
  const at::Tensor statistics = at::ones({tokens, 2}, device).mul_(0.2);
  const at::Tensor uncentered = statistics.mul(at::arange(2, statistics.options()));
  return {
      {"gelu", {inner}, forward(Activation::gelu)},
      {"gelu backward", {inner, inner}, backward(Activation::gelu)},
      {"swiglu", {gated}, forward(Activation::swiglu)},
      {"swiglu backward", {gated, inner}, backward(Activation::swiglu)},
      {"geglu", {gated}, forward(Activation::geglu)},
      {"geglu backward", {gated, inner}, backward(Activation::geglu)},
      {"rms norm",
       {stream, {sizes.hidden}},
       [cast](Kernels k, const Tensors& x) {
         return Tensors{norm_forward(k, x[0], {x[1], {}, kEps}, cast).output};
       }},
      {"add and layer norm",
       {stream, stream, {sizes.hidden}},
       [cast](Kernels k, const Tensors& x) {
         return Tensors{add_norm_forward(k, x[0], x[1], {}, {x[2], x[2], kEps}, cast).output, x[1]};
       }},
      {"layer norm backward",
       {stream, stream, stream, {sizes.hidden}},
       [=](Kernels k, const Tensors& x) {
         const at::Tensor sums = float_zeros({2, x[3].numel()}, x[0]);
         const Epilogue epilogue = summing(x[0], x[3].numel());
         return Tensors{
             norm_backward(k, x[0], statistics, x[3], {x[1], x[2], sums[0], sums[1]}, epilogue),
             sums, epilogue.column_sums};
       }},
      {"rms norm backward",
       {stream, stream, stream, {sizes.hidden}},
       [=](Kernels k, const Tensors& x) {
         const at::Tensor sums = float_zeros({x[3].numel()}, x[0]);
         return Tensors{norm_backward(k, x[0], uncentered, x[3], {x[1], x[2], sums}, cast), sums};
       }},
      {"join heads",
       {{tokens, sizes.heads.queries * sizes.heads.size}, keys, keys},
       [=](Kernels k, const Tensors& x) {
         const Epilogue epilogue = summing(x[0], x[0].size(1) + 2 * x[1].size(1));
         return Tensors{pack_qkv_gradients(k, {x[0], x[1], x[2]}, {}, epilogue),
                        epilogue.column_sums};
       }}};
}

Cases token_cases(const KernelSizes& sizes, at::Device device) {
  const at::TensorOptions longs = at::device(device).dtype(at::kLong);
  const at::Tensor places = at::arange(sizes.sequence_length, longs).repeat({sizes.samples, 1});
  const Dropout dropout{0.1, 1, at::ones({}, longs), at::arange(sizes.samples, longs), places};
  const at::Tensor ids = at::randint(sizes.vocab, {sizes.tokens()}, longs);
  const at::Tensor labels = ids.slice(0, 0, kMaxLogits / sizes.vocab + 1);
  const Extents logits{labels.numel(), round_up(sizes.vocab, kSpanAlignment)};
  const Extents stream{sizes.tokens(), sizes.hidden};
  const at::Tensor count = at::ones({}, device);
  const Interval vocabulary{0, sizes.vocab};
  return {{"add and dropout",
           {stream, stream},
           [dropout](Kernels k, const Tensors& x) {
             add_dropout(k, x[0], x[1], dropout);
             return Tensors{x[1]};
           }},
          {"cross-entropy",
           {logits},
           [=](Kernels k, const Tensors& x) {
             return Tensors{cross_entropy(k, x[0], labels, sizes.vocab, count), x[0]};
           }},
          {"cross-entropy in shards",
           {logits},
           [=](Kernels k, const Tensors& x) {
             const at::Tensor statistics = loss_statistics(k, x[0], labels, vocabulary);
             loss_gradient(k, x[0], labels, vocabulary, statistics[0], count);
             return Tensors{statistics, x[0]};
           }},
          {"embedding backward",
           {stream, {sizes.vocab, sizes.hidden}},
           [=](Kernels k, const Tensors& x) {
             add_embedding_gradient(k, x[1], vocabulary, ids, x[0]);
             return Tensors{x[1]};
           },
           {at::kFloat}}};
}

Cases head_cases(const KernelSizes& sizes, at::Device device) {
  const GqaHeads heads = sizes.heads;
  const Extents queries{sizes.samples, sizes.sequence_length, heads.queries * heads.size};
  const Extents by_head{sizes.samples, heads.queries, sizes.sequence_length};
  Cases cases{{"merge attention",
               {queries, queries, by_head, by_head},
               [](Kernels k, const Tensors& x) {
                 merge_attention(k, x[1], x[2].transpose(1, 2), {x[0], x[3]});
                 return Tensors{x[1], x[2]};
               },
               std::vector(3, at::kFloat)}};
  const Extents packed{sizes.tokens(), (heads.queries + 2 * heads.keys) * heads.size};
  cases.push_back({"attention sinks, both passes",
                   {queries, queries, {heads.queries}},
                   [by_head](Kernels k, const Tensors& x) {
                     const AttentionOutput attended{x[0], float_zeros(by_head, x[0])};
                     add_sinks(k, attended, x[2]);
                     return Tensors{x[0], sink_gradients(k, x[1], attended, x[2])};
                   }});
  cases.push_back({"qk norm of all heads, both passes",
                   {packed, packed, {heads.queries * heads.size}, {heads.keys * heads.size}},
                   [](Kernels k, const Tensors& x) {
                     const FullQkNormArgs args{x[2], x[3], kEps};
                     const QkNormSaved saved = full_qk_norm(k, x[0], args);
                     return Tensors{x[0], full_qk_norm_backward(k, x[1], saved, args), x[1]};
                   }});
  if (heads.size % 2 != 0) return cases;
  const RopeArgs rotation{
      rotary_table(sizes.sequence_length, std::vector(heads.size / 2, 0.01), 1, device),
      at::arange(sizes.sequence_length, at::device(device).dtype(at::kLong)).repeat(sizes.samples)};
  const Extents keys{sizes.samples, sizes.sequence_length, heads.keys * heads.size};
  cases.push_back({"rotate", {packed}, [=](Kernels k, const Tensors& x) {
                     apply_rope(k, x[0], heads.queries + heads.keys, rotation);
                     return x;
                   }});
  cases.push_back({"qk norm, both passes",
                   {packed, queries, keys, {heads.size}},
                   [=](Kernels k, const Tensors& x) {
                     const QkNormArgs args{heads, x[3], x[3], kEps, rotation};
                     const QkNormSaved saved = qk_norm_and_rope(k, x[0], args);
                     const at::Tensor sums = float_zeros({2, heads.size}, x[0]);
                     const QkNormGradients gradients{{x[1], x[2], x[2]}, sums[0], sums[1]};
                     return Tensors{x[0], qk_norm_and_rope_backward(k, gradients, saved, args),
                                    sums};
                   }});
  return cases;
}

// With a top_k of 2.
Cases expert_cases(const KernelSizes& sizes, at::Device device) {
  const int64_t rows = 2 * sizes.tokens();
  const Extents gated{rows, 2 * sizes.ffn};
  constexpr int64_t kExperts = 2;
  const GroupOffsets groups({static_cast<int32_t>(rows / 3), static_cast<int32_t>(rows)}, device);
  const at::Tensor weights = at::full({rows}, 0.5, device);
  const at::Tensor places =
      at::randint(rows, {sizes.tokens(), 2}, at::device(device).dtype(at::kLong));
  return {{"weighted swiglu",
           {gated},
           [=](Kernels k, const Tensors& x) { return Tensors{weighted_swiglu(k, x[0], weights)}; }},
          {"weighted swiglu backward",
           {gated, {rows, sizes.ffn}},
           [=](Kernels k, const Tensors& x) {
             return Tensors{weighted_swiglu_backward(k, x[0], weights, x[1]), x[0]};
           }},
          {"grouped weight gradient",
           {{rows, sizes.ffn}, {rows, sizes.hidden}, {kExperts, sizes.ffn, sizes.hidden}},
           [=](Kernels k, const Tensors& x) {
             accumulate_grouped_wgrad(k, x[2], x[0], x[1], groups);
             return Tensors{x[2]};
           },
           {at::kFloat}},
          {"sum of experts' rows", {{rows, sizes.hidden}}, [=](Kernels k, const Tensors& x) {
             return Tensors{unpermute_sum(k, x[0], places)};
           }}};
}

// Over a flat buffer as large as an MLP's weights.
Cases optimizer_cases(const KernelSizes& sizes, at::Device device) {
  const Extents flat{round_up(3 * sizes.hidden * sizes.ffn, kSpanAlignment)};
  const Spans spans({{.length = flat[0], .weight_decay = 0.1F}}, device);
  const at::Tensor one = at::ones({}, device);
  const OptimizerStep step{one.mul(0.1), one, one, one.to(at::kBool)};
  return {{"adamw",
           {flat, flat, flat, flat, flat},
           [=](Kernels k, const Tensors& x) {
             const at::Tensor masters = x[0].scalar_type() != at::kFloat ? x[2] : at::Tensor();
             adamw_update(k, {x[0], x[1], masters}, {x[3], x[4]}, spans, {0.9, 0.95, 1e-8}, step);
             return x;
           },
           std::vector(4, at::kFloat),
           /*is_positive=*/true},
          {"muon, without its iteration",
           {flat, flat, flat, flat},
           [=](Kernels k, const Tensors& x) {
             const at::Tensor masters = x[0].scalar_type() != at::kFloat ? x[2] : at::Tensor();
             const at::Tensor directions = masters.defined() ? x[0] : x[0].new_empty(x[0].sizes());
             muon_momentum(k, x[1], x[3], directions, spans, step);
             muon_descent(k, {x[0], x[1], masters}, directions, spans, step);
             return x;
           },
           std::vector(3, at::kFloat)},
          {"gradient norm",
           {flat},
           [=](Kernels k, const Tensors& x) { return Tensors{square_sum(k, x[0], spans)}; },
           {at::kFloat}},
          {"hash", {flat}, [=](Kernels k, const Tensors& x) {
             return Tensors{span_hashes(k, x[0], spans)};
           }}};
}

// Of an MLP's matrix. The operand gives only the dtype.
Cases nf4_cases(const KernelSizes& sizes, at::Device device) {
  const Nf4Codec codec(device);
  const Nf4Values values =
      codec.quantize(at::randn({sizes.hidden * round_up(sizes.ffn, kNf4Block)}, device));
  const auto unpacking = [&](const char* name, Nf4Format format) -> KernelCase {
    const at::Tensor records = Nf4Codec::pack(values, format);
    return {name, {{1}}, [=](Kernels k, const Tensors& x) {
              return Tensors{codec.unpack(k, records, format, x[0].scalar_type())};
            }};
  };
  return {unpacking("dequantise nf4", {}),
          unpacking("dequantise nf4, transposed", {.columns = sizes.hidden})};
}

Cases gemm_cases(const KernelSizes& sizes) {
  const Extents stream{sizes.tokens(), sizes.hidden};
  const Extents inner{sizes.tokens(), sizes.ffn};
  const Extents up{sizes.ffn, sizes.hidden};
  const GqaHeads heads = sizes.heads;
  const auto by_head = [&](int64_t count) {
    return Extents{sizes.samples, sizes.sequence_length, count * heads.size};
  };
  return {{"linear and gelu",
           {stream, up, {sizes.ffn}},
           [](Kernels k, const Tensors& x) {
             const auto [before, after] =
                 linear_and_activation(k, x[0], x[1], x[2], Activation::gelu, {});
             return Tensors{before, after};
           }},
          {"linear and swiglu backward",
           {stream, {sizes.hidden, sizes.ffn}, {sizes.tokens(), 2 * sizes.ffn}},
           [](Kernels k, const Tensors& x) {
             return Tensors{linear_dgrad_dact(k, x[0], x[1], Activation::swiglu, x[2], {})};
           }},
          {"weight gradient",
           {inner, stream, up},
           [](Kernels k, const Tensors& x) {
             accumulate_wgrad(k, x[2], x[0], x[1]);
             return Tensors{x[2]};
           },
           {at::kFloat}},
          {"attention, both passes",
           {by_head(heads.queries + 2 * heads.keys), by_head(heads.queries)},
           [heads](Kernels k, const Tensors& x) {
             const AttentionOutput attended = attention_forward(k, x[0], {heads});
             const auto [queries, keys, values] =
                 attention_backward(k, x[1], x[0], {heads}, attended);
             return Tensors{attended.output, queries, keys, values};
           }}};
}

Cases fp8_cases(const KernelSizes& sizes, at::Device device) {
  const Epilogue cast{{}, at::zeros({}, device), at::full({}, 0.125, device)};
  Cases cases = row_cases(sizes, device, cast);
  for (KernelCase& one : cases) one.name += ", to fp8";
  const Extents stream{sizes.tokens(), sizes.hidden};
  cases.push_back({"cast to fp8", {stream}, [cast](Kernels k, const Tensors& x) {
                     return Tensors{apply_epilogue(k, x[0], cast)};
                   }});
  cases.push_back({"cast rows to fp8", {stream}, [](Kernels k, const Tensors& x) {
                     const auto [values, scale_inv] = cast_rows(k, x[0]);
                     return Tensors{values, scale_inv};
                   }});
  if (std::gcd(sizes.tokens(), std::gcd(sizes.hidden, sizes.ffn)) % kFp8Alignment != 0)
    return cases;
  cases.push_back({"cast to fp8 in both layouts", {stream}, [cast](Kernels k, const Tensors& x) {
                     Fp8Layouts both;
                     Epilogue transposing = cast;
                     transposing.layouts = &both;
                     const at::Tensor values = apply_epilogue(k, x[0], transposing);
                     return Tensors{k.is_fused() ? both.column_major : values};
                   }});
  cases.push_back({"transpose fp8",
                   {stream},
                   [](Kernels k, const Tensors& x) { return Tensors{transpose_fp8(k, x[0])}; },
                   {cast.format}});
  cases.push_back({"linear in fp8",
                   {{sizes.ffn}, stream, {sizes.ffn, sizes.hidden}},
                   [cast](Kernels k, const Tensors& x) {
                     const at::ScalarType dtype = x[0].scalar_type();
                     return Tensors{linear_forward(k, {x[1], cast.scale_inv, dtype},
                                                   {x[2], cast.scale_inv, dtype}, x[0])};
                   },
                   {cast.format, cast.format}});
  return cases;
}

}  // namespace

Tensors KernelCase::random_operands(const at::TensorOptions& options) const {
  Tensors operands(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    operands[i] = at::randn(shapes[i], options);
    if (is_positive) operands[i].abs_();
    const size_t from_end = shapes.size() - i;
    if (from_end <= last_dtypes.size())
      operands[i] = operands[i].to(*(last_dtypes.end() - static_cast<int64_t>(from_end)));
  }
  return operands;
}

std::vector<KernelCase> kernel_cases(const KernelSizes& sizes, at::Device device, bool with_fp8) {
  Cases all = row_cases(sizes, device, {});
  for (const Cases& more :
       {token_cases(sizes, device), head_cases(sizes, device), expert_cases(sizes, device),
        optimizer_cases(sizes, device), nf4_cases(sizes, device), gemm_cases(sizes),
        deltanet_cases(sizes, device), with_fp8 ? fp8_cases(sizes, device) : Cases()}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

}  // namespace braid
