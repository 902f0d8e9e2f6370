#include "tests/support/train.h"
#include "utils/gpu.h"

// FP8 and CUDA graphs, through the real programs.
namespace braid::test {
namespace {

Words imitated_fp8() {
  return {"train.precision=fp8", "train.kernels=reference", "train.global_batch=4",
          "train.micro_batch=2", "train.eval_batches=1"};
}

// The manifest has every tensor's checksum.
Json saved_checksums(const std::string& checkpoint) {
  return Json::parse(read_file(checkpoint + "/manifest.json", "test")).at("tensors");
}

TEST_F(Train, Fp8IsRefusedWhereItCannotRun) {
  expect_refusal(command("run", {"train.precision=fp8"}),
                 {"needs an Ada, Hopper or Blackwell GPU", "train.kernels=reference"});
  expect_refusal(command("run", imitated_fp8() + Words{"model.ffn=100"}),
                 {"model.ffn is 100", "a multiple of 16"});
  const Words split = imitated_fp8() + Words{"parallel.tensor=2", "model.ffn=176"};
  expect_refusal(launched(2, command("run", split)),
                 {"parallel.tensor (2) cuts model.ffn (176) to 88"});
}

TEST_F(Train, AnFp8RunResumesBitForBit) {
  const Words common =
      imitated_fp8() + Words{"train.steps=6", "checkpoint.every=3", "parallel.pipeline=2"};
  succeed(launched(2, command("run", common)));
  const std::string last = path("run/checkpoints/step-00000006");
  const Json unbroken = saved_checksums(last);
  EXPECT_TRUE(unbroken.contains("fp8/peaks"));
  std::filesystem::remove_all(last);
  EXPECT_THAT(succeed(launched(2, command("run", common))).output, says("resume  from"));
  EXPECT_EQ(saved_checksums(last), unbroken);
}

TEST_F(Train, AnFp8RunIsEvaluatedOnAnyDevice) {
  succeed(command("run", imitated_fp8() + Words{"train.steps=3"}));
  const Words eval{program("braid"), "eval", path("run/config.json"), "train.kernels=fused"};
  EXPECT_THAT(succeed(eval).output, says("step 3"));
}

TEST_F(Train, ARunMovesToFp8AndBack) {
  const auto go_on = [&](const char* run, const char* precision, const char* steps) {
    succeed(command(run, imitated_fp8() + Words{precision, steps, "optimizer.schedule=constant"}));
    return events(run, "step");
  };
  const std::vector<Json> plain = go_on("plain", "train.precision=bf16", "train.steps=6");
  go_on("moved", "train.precision=bf16", "train.steps=2");
  go_on("moved", "train.precision=fp8", "train.steps=4");
  const std::vector<Json> moved = go_on("moved", "train.precision=bf16", "train.steps=6");
  ASSERT_EQ(moved.size(), 6);
  EXPECT_EQ(moved[2].at("loss"), plain[2].at("loss")) << "that step only measures";
  EXPECT_NE(moved[3].at("loss"), plain[3].at("loss"));
  EXPECT_NEAR(moved[5].at("loss"), plain[5].at("loss"), 0.02 * plain[5].at("loss").get<double>());
}

// With evaluations, saves and hash checks between the replays.
TEST_F(Train, OnGpusGraphsChangeNoBit) {
  if (gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  const Words common{"train.device=cuda",    "train.deterministic=true",
                     "train.steps=12",       "train.eval_every=6",
                     "checkpoint.every=5",   "health.hash_check_every=4",
                     "model.dropout=0.1",    "model.ffn=192",
                     "train.global_batch=8", "train.micro_batch=1",
                     "train.eval_batches=1", "data.sequence_length=32"};
  std::vector<std::pair<int, Words>> cases{
      {1, {"model.family=gpt2"}},
      {4, {"parallel.tensor=2", "parallel.sequence=true", "optimizer.shard_weights=true"}},
      {4, {"parallel.pipeline=2", "parallel.schedule=zero-bubble"}},
      {4,
       {"islands.count=2", "islands.start_step=3", "islands.sync_every=4",
        "islands.compression=quantile8"}}};
  if (gpu_properties(0).has_fp8()) cases.push_back({2, {"train.precision=fp8"}});
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto checksums = [&](const char* graphs) {
      const auto& [ranks, layout] = cases[i];
      const std::string run = concat(i, graphs);
      const Finished job = run_program(launched(
          ranks, command(run, common + layout + Words{concat("train.cuda_graphs=", graphs)})));
      EXPECT_EQ(job.status, 0) << job.errors;
      return saved_checksums(path(run + "/checkpoints/step-00000012"));
    };
    EXPECT_EQ(checksums("true"), checksums("false")) << "case " << i;
  }
}

}  // namespace
}  // namespace braid::test
