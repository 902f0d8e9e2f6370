#include "runtime/config/keys.h"
#include "runtime/config/layout.h"
#include "runtime/sources/load_config.h"
#include "tests/support/configs.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace braid::test {
namespace {

TEST(Config, HasTheDocumentedDefaults) {
  EXPECT_EQ(config_json(load_with({})), Json::parse(R"({
    "output": "runs/mine",
    "model": {"pretrained": null, "config": null, "tokenizer": null,
              "family": "llama", "layers": 4, "hidden": 96, "heads": 6, "vocab": 256, "dropout": 0.0,
              "init_std": 0.02, "kv_heads": 6, "head_dim": 16, "ffn": 256, "tie_embeddings": false,
              "norm_eps": 1e-6, "positions": 1024, "logit_soft_cap": null, "mlp_bias": false,
              "pad_token": null, "end_of_text": null, "rope_theta": 10000, "rope_scaling": null,
              "local_rope_theta": null, "local_rope_scaling": null, "partial_rotary_factor": null,
              "nope_layers": null, "sliding_window": null, "sliding_layers": null,
              "query_pre_attn_scalar": null, "attention_soft_cap": null, "attention_bias": false,
              "qk_norm": null, "kv_lora_rank": null, "q_lora_rank": null, "rope_head_dim": null,
              "value_head_dim": null, "rope_interleave": null, "mscale_all_dim": null,
              "linear_layers": null, "linear_key_heads": null, "linear_value_heads": null,
              "linear_key_dim": null, "linear_value_dim": null, "linear_conv_size": null,
              "experts": 0, "experts_per_token": 2, "balance_loss": 0.01, "normalize_routing": null,
              "dense_layers": [], "dense_ffn": null, "swiglu_alpha": null, "swiglu_limit": null,
              "shared_experts": null, "shared_ffn": null, "expert_groups": null,
              "groups_per_token": null, "routing_scale": null, "routing_bias_rate": null,
              "freeze": [], "trainable_tokens": []},
    "lora": {"rank": null, "alpha": null, "rslora": false, "dropout": 0.0, "targets": ["all-linear"],
             "modules_to_save": [], "gate_up_factor": 1, "base": "full", "from": null},
    "data": {"train": ["a.txt"], "validation": [], "split": "98,2", "sequence_length": 1024,
             "packing": null, "shuffle": true, "isolate_documents": null, "skip_steps": [],
             "chat_template": null, "special_tokens": [], "end_of_text": null,
             "skip_bad_records": false, "cache": null},
    "train": {"steps": 100, "epochs": null,
              "global_batch": 16, "batch_schedule": [], "max_minutes": null,
              "micro_batch": 1, "loss": "next_token", "dpo_beta": 0.1, "dpo_loss_type": "sigmoid",
              "dpo_label_smoothing": 0, "dpo_sft_weight": 0, "z_loss": 0, "seed": 1234,
              "device": "auto", "precision": "auto", "fp8_experts": false, "recompute": "none",
              "deterministic": false, "kernels": "fused", "attention": "auto",
              "cuda_graphs": true, "hardware": null,
              "eval_every": 0, "eval_samples": null, "eval_batches": null},
    "optimizer": {"name": "adamw", "lr": 3e-4, "min_lr": 0, "betas": [0.9, 0.95], "eps": 1e-8,
                  "weight_decay": 0.1, "groups": [], "clip_grad_norm": 1, "schedule": "cosine",
                  "warmup_steps": 0, "decay_steps": null, "moments": "fp32", "offload": false,
                  "distributed": true, "shard_weights": false,
                  "shard_group": null},
    "parallel": {"tensor": 1, "pipeline": 1, "context": 1, "expert": 1, "sequence": false,
                 "schedule": "1f1b", "chunks": 1,
                 "overlap": true, "tensor_overlap": null, "reduce_dtype": "fp32",
                 "bucket_mib": null, "partition": "balanced"},
    "islands": {"count": 1, "sync_every": 50, "outer_lr": 0.7, "outer_momentum": 0.9,
                "start_step": 500, "compression": "none", "shares": null},
    "checkpoint": {"every": 0, "every_minutes": 15, "snapshot_seconds": 3, "keep": 3,
                   "keep_every": 0, "from": null,
                   "restore": ["weights", "optimizer", "step", "data"]},
    "health": {"timeout_s": 120, "hash_check_every": 100, "straggler": {"enabled": true},
               "drill": []},
    "monitor": {"host": "127.0.0.1", "port": 65535, "log_every": 10, "trace_steps": [],
                "trace_ranks": null}
  })"));
  const ModelConfig gpt2 = load_with({"model.family=gpt2"}).model;
  EXPECT_EQ(gpt2.ffn, 384);
  EXPECT_EQ(gpt2.tie_embeddings, true);
  EXPECT_EQ(gpt2.norm_eps, 1e-5);
  EXPECT_EQ(gpt2.rope_theta, std::nullopt);
}

TEST(Config, TheResolvedFormLoadsAsItself) {
  const Json resolved = config_json(load_with({"model.family=gpt2", "data.split=969.5,30,1"}));
  EXPECT_EQ(config_json(load_text(json_text(resolved))), resolved);
}

TEST(Config, ReadsDrillsAndTraceStepsAndWritesThemBack) {
  const Json resolved = config_json(load_with(
      {R"(health.drill=[{"rank": "1", "fault": "Slow", "phase": "data"}, {"fault": "flip", "rank": 0, "step": 7}])",
       R"(monitor.trace_steps=[9, "3", 9])", "monitor.port=null"}));
  EXPECT_EQ(resolved.at("health").at("drill"), Json::parse(R"([
    {"fault": "slow", "rank": 1, "step": 5, "phase": "data", "ms": null, "until": null},
    {"fault": "flip", "rank": 0, "step": 7, "tensor": null}])"));
  EXPECT_EQ(resolved.at("monitor").at("trace_steps"), Json::parse("[3, 9]"));
  EXPECT_EQ(config_json(load_text(json_text(resolved))), resolved);
}

TEST(Config, RefusesDrillsAndTraceStepsThatCannotBe) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"(health.drill={"fault": "melt", "rank": 1})", "one of: slow, flip, crash, hang, nan"},
      {R"(health.drill={"fault": "crash", "rank": 1, "until": 9})",
       "'until' is no key of this fault"},
      {"data.skip_steps=[5, 102]", "train.steps is 100"},
      {"health.timeout_s=0.2", "from 1 to 600,000, or 0"},
      {R"(health.drill={"fault": "slow"})", R"("rank" must be a whole number)"},
      {R"(health.drill={"fault": "flip", "rank": 1, "ms": 5})", "'ms' is no key of this fault"},
      {R"(health.drill={"fault": "slow", "rank": 1, "step": 101})", "train.steps is 100"},
      {R"(health.drill={"fault": "slow", "rank": 1, "step": 9, "until": 8})", "never happen"},
      {"health.drill=[{fault:slow}]", "must be a list of drills"},
      {"monitor.trace_steps=101", "train.steps is 100"},
      {"monitor.trace_steps=[0]", "from 1"},
      {"health.straggler=false", "health.straggler.enabled"}};
  for (const auto& [text, complaint] : cases) {
    EXPECT_THAT([&given = text] { load_with({given}); }, fails_saying(complaint));
  }
}

TEST(Config, OverridesAreJsonOrBareStringsAndTheLastStands) {
  const Config config = load_with(
      {"optimizer.lr=1", "optimizer.lr=5e-3", "optimizer.betas=[0.8,0.9]", "data.train=my é=b.txt",
       "data.split=100", "output=2024", R"(parallel={"schedule":"gpipe"})", "data.shuffle=false",
       "model.ffn=64", "model.ffn=null", "train.seed=9223372036854775807"});
  EXPECT_EQ(config.optimizer.lr, 5e-3);
  EXPECT_EQ(config.optimizer.betas, (std::array{0.8, 0.9}));
  EXPECT_EQ(config.data.train.at(0).path, "my é=b.txt");
  EXPECT_FALSE(config.data.split.has_validation());
  EXPECT_EQ(config.output, "2024");
  EXPECT_EQ(config.parallel.schedule, PipelineSchedule::gpipe);
  EXPECT_FALSE(config.data.shuffle);
  EXPECT_EQ(config.model.ffn, 256);
  EXPECT_EQ(config.train.seed, INT64_MAX);
}

TEST(Config, AMistakeNamesTheKeyTheValueAndTheFix) {
  const std::vector<std::pair<Words, Words>> cases{
      {{"model.layer=3"}, {"unknown key 'model.layer'", "model.layers?"}},
      {{"optimizer.warmup=3"}, {"optimizer.warmup_steps?"}},
      {{"lr=3"}, {"optimizer.lr?"}},
      {{"train.lr=3"}, {"optimizer.lr?"}},
      {{R"(optimiser={"eps":1})"}, {"optimizer.eps?"}},
      {{"parallel=2"}, {"parallel is 2", "an object", "parallel.tensor"}},
      {{"optimizer.learning_rate=1"}, {"Choose from: optimizer.name, optimizer.lr,"}},
      {{"parallel.tp=2"}, {"Choose from: parallel.tensor,"}},
      {{"logging.level=1"}, {"Choose from: output, model, lora, data, train,"}},
      {{"model.head_dim=16000000"}, {"model.heads (6) x model.head_dim (16000000)"}},
      {{"train.steps"}, {"'train.steps'", "key=value"}},
      {{"train.steps=0"}, {"train.steps is 0", "from 1"}},
      {{"train.steps=2.5"}, {"train.steps is 2.5", "whole"}},
      {{"train.steps=1e30"}, {"train.steps is 1e+30"}},
      {{"train.seed=18446744073709551615"}, {"train.seed is 18446744073709551615"}},
      {{"train.steps=null"}, {"train.steps is required"}},
      {{"model.dropout=1"}, {"model.dropout is 1", "less than 1"}},
      {{"model.family=bert"}, {R"(model.family is "bert")", "llama, mistral"}},
      {{"optimizer.eps=0"}, {"optimizer.eps is 0"}},
      {{"optimizer.lr=1e999"}, {"optimizer.lr"}},
      {{"optimizer.betas=[0.9]"}, {"optimizer.betas is [0.9]", "two numbers"}},
      {{"data.shuffle=1"}, {"true or false"}},
      {{"data.train=[]"}, {"data.train is []"}},
      {{"data.split=0,2"}, {"data.split", "98,2"}},
      {{"data.split=98;2"}, {"data.split", "98,2"}},
      {{"model.heads=5"}, {"model.hidden (96)", "model.heads (5)", "model.head_dim"}},
      {{"model.kv_heads=4"}, {"model.heads (6)", "model.kv_heads (4)"}},
      {{"model.family=mixtral", "model.layers=999", "model.experts=999"}, {"over 262,144"}},
      {{"model.head_dim=7"}, {"model.head_dim is 7", "even"}},
      {{"model.family=gpt2", "model.rope_theta=5"}, {"model.rope_theta is 5", "remove"}},
      {{"model.family=qwen2", "model.attention_bias=false"},
       {"model.attention_bias is false", "remove"}},
      {{R"(model.rope_scaling={"type":"linear","factor":2,"beta_fast":1})"},
       {"'beta_fast' is no key"}},
      {{"model.rope_scaling.factor=2"}, {"model.rope_scaling?"}},
      {{"checkpoint.restore=weights"}, {"checkpoint.from, which is not set"}},
      {{"checkpoint.from=a", "checkpoint.restore=optimizer"}, {"add weights"}},
      {{"checkpoint.from=a", "checkpoint.restore=[]"}, {"weights, optimizer, step, data"}},
      {{"optimizer.min_lr=1"}, {"optimizer.min_lr (1)", "optimizer.lr"}},
      {{"train.eval_every=5", "data.split=100,0"}, {"train.eval_every is 5", "data.split"}},
  };
  for (const auto& mistake : cases) {
    for (const std::string& part : mistake.second) {
      EXPECT_THAT([&] { load_with(mistake.first); }, fails_saying(part));
    }
  }
}

TEST(Config, ABadFileIsNamed) {
  EXPECT_THAT([] { load_config("/nowhere/a.json", {}); },
              fails_saying("/nowhere/a.json", "No such file"));
  EXPECT_THAT([] { load_config("/", {}); }, fails_saying("Is a directory"));
  EXPECT_THAT([] { load_text("{\n\"model\": {,}}"); }, fails_saying("mine.json", "line 2"));
  EXPECT_THAT([] { load_text("[1]"); }, fails_saying("mine.json", "object"));
  EXPECT_THAT([] { load_text("{}"); }, fails_saying("model.layers", "train.steps", "required"));
  EXPECT_THAT([] { load_text(std::string(100000, '[')); }, fails_saying("nested"));
  for (const char* text :
       {R"({"model": {"heads": 1, "heads": 2}})", R"({"model": {"heads": 1}, "model.heads": 2})"}) {
    EXPECT_THAT([&] { load_text(text); }, fails_saying("model.heads is given twice"));
  }
}

TEST(Config, EveryShippedConfigLoads) {
  const TemporaryFolder folder;
  const std::filesystem::path llama = folder.path() / "config.json";
  write_atomically(
      llama, R"({"model_type": "llama", "num_key_value_heads": 8, "intermediate_size": 14336})");
  int shipped = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(BRAID_SOURCE_DIR "/configs")) {
    if (entry.path().extension() != ".json" || entry.path().parent_path().stem() == "hardware")
      continue;
    const bool needs_weights = read_file(entry, "config").find("pretrained") != std::string::npos;
    const Words shape_only{"model.pretrained=null", "model.config=" + llama.string()};
    const bool is_to_plan = read_file(entry, "config").find(R"("auto")") != std::string::npos;
    const Config loaded = load_config(entry, needs_weights ? shape_only : Words(),
                                      is_to_plan ? ConfigUse::planning : ConfigUse::running);
    const int world = loaded.parallel.pipeline > 1 ? 32 : 1;
    EXPECT_EQ(choose_topology(loaded, world).world(), world);
    ++shipped;
  }
  EXPECT_GT(shipped, 0);
}

TEST(Config, SuggestsTheKeyOfTheSameSectionFirst) {
  EXPECT_THAT([] { load_with({"parallel.experts=2"}); }, fails_saying("mean parallel.expert?"));
}

TEST(Config, SharesAreOneForEachIslandAndNotAllZero) {
  for (const char* shares :
       {"islands.shares=[2,0.5,0]", "islands.shares=2,0.5,0", R"(islands.shares=["2","0.5",0])"})
    EXPECT_EQ(load_with({"islands.count=3", shares}).islands.shares, std::vector({2.0, 0.5, 0.0}));
  EXPECT_NO_THROW(load_with({"islands.shares=[1,2]"}));
  EXPECT_THAT([] { load_with({"islands.count=3", "islands.shares=[1,2]"}); },
              fails_saying("islands.shares is [1.0,2.0], but islands.count is 3"));
  for (const char* shares : {"[0,0]", "[]", "[1,-1]", "[1,null]", "equal"}) {
    EXPECT_THAT([&] { load_with({"islands.count=2", concat("islands.shares=", shares)}); },
                fails_saying("islands.shares", "at least one is above 0"));
  }
}

}  // namespace
}  // namespace braid::test
