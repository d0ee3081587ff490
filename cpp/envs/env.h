// The batched environment interface, behind which built-in, compiled and Python environments sit.
#pragma once

#include <atomic>
#include <utility>

#include "base/random.h"
#include "base/spaces.h"
#include "base/state.h"

namespace pgcore {

inline constexpr std::int32_t kTerminated = 1;
inline constexpr std::int32_t kTruncated = 2;
inline constexpr std::int32_t kDone = kTerminated | kTruncated;
inline constexpr std::int32_t kSkipped = 4;  // no transition: a paused lane, or a reset's filler

// One step of one block. Sample 0 of each array is the block's first lane, and each array has room
// for whole vectors.
struct Step {
  ConstTable actions;       // a column for each feature
  std::int32_t keep_final;  // the endings whose final observation is wanted
  // Gymnasium's next-step autoreset: a lane that ends is left so, and one that is skipped restarts.
  bool restarts_late = false;
  Table obs;  // after an ending, the next episode's first
  Table final_obs;
  float* rewards;
  // They arrive as kSkipped for a lane to leave as it is, kTruncated for one at its time limit, or
  // 0. The environment adds its own endings.
  std::int32_t* flags;
  size_t worker = 0;  // the pool's thread that makes the call
};

struct EnvTraits {
  std::string name;
  Spaces spaces;
  bool masked = false;
  bool by_feature = false;      // observations are written as a column for each feature
  bool thread_safe = true;      // worker threads may step it
  bool can_pause = true;        // it leaves skipped lanes as they are
  size_t cost = 30;             // rough cycles for one lane's step
  size_t reported = 0;          // numbers that it reports of each episode
  bool reports_always = false;  // when stepped by hand, it has them for every step
  // The size of a batch's blocks, if that is not the size stepped together. Only this one decides
  // the order of sums, so the other may follow a measured cost.
  size_t batch_block = 0;
  // Where these are some of a run's environments, their numbers in it.
  size_t first_number = 0;
  size_t number_step = 1;
};

// What the episodes of one block have reported since `enter`, in time order.
struct alignas(64) Reports {
  std::vector<size_t> envs;
  std::vector<double> rows;
};

class Env {
 public:
  static constexpr size_t kMaxEnvs = size_t{1} << 24;

  Env(EnvTraits description, Blocks cut) : traits(std::move(description)), blocks(cut) {
    require(cut.num_envs >= 1 && cut.num_envs <= kMaxEnvs, "num_envs must be between 1 and 2^24");
    require(cut.size >= 1 && cut.size <= cut.num_envs, "a block holds 1 to num_envs environments");
    traits.spaces.validate();
    if (traits.reported > 0) reports.resize(cut.count());
  }
  virtual ~Env() = default;
  Env(const Env&) = delete;
  Env& operator=(const Env&) = delete;

  // Environment i gets the stream (seed, first_index + i).
  virtual void seed(std::uint64_t seed, std::uint64_t first_index) = 0;
  virtual void reset(size_t block, size_t worker) = 0;
  virtual void observe(size_t block, Table obs) = 0;
  virtual void step(size_t block, const Step& step) = 0;
  // Called after the state has been assigned by hand.
  virtual void assigned(size_t /*block*/) {}
  // Adds a lane's numbers to `reports`. With `restarts_late`, a step leaves that to its caller.
  virtual void report(size_t /*block*/, size_t /*lane*/) {}
  virtual void list_state(StateList& state) = 0;
  // Called before and after each rollout or step by hand, even one that fails.
  virtual void enter() {
    for (Reports& block : reports) {
      block.envs.clear();
      block.rows.clear();
    }
  }
  virtual void leave() {}
  template <class Work>
  void entered(Work work) {
    enter();
    try {
      work();
    } catch (const std::exception&) {
      leave();
      throw;
    }
    leave();
  }
  // True if someone else has stepped the user's own objects since the last reset.
  [[nodiscard]] virtual bool stale() const { return false; }

  [[nodiscard]] size_t obs_width() const { return traits.spaces.obs_width(traits.masked); }
  // Room for `samples` observations, in the layout that this environment writes.
  [[nodiscard]] Buffer<float> make_obs(size_t samples) const {
    return Buffer<float>(column_stride(samples), obs_width());
  }
  [[nodiscard]] Table obs_table(const Buffer<float>& memory) const {
    if (traits.by_feature) return {memory.data(), 1, memory.size() / obs_width()};
    return {memory.data(), obs_width(), 1};
  }
  // An odd number of cache lines, so that columns do not compete for one cache set.
  static size_t column_stride(size_t samples) { return (ceil_div(samples, kLine) | 1U) * kLine; }

  // For environments whose code is the user's.
  void check_obs(size_t env, float* obs, std::int32_t ending = 0) const {
    if ((ending & kTerminated) != 0) traits.spaces.zero_invalid(obs);
    traits.spaces.check_observation(obs, traits.masked && ending == 0, [&] { return label(env); });
  }
  void check_reward(size_t env, float reward) const {
    if (!std::isfinite(reward))
      throw NumericalError(label(env) + ": the reward is NaN or infinite");
  }
  [[nodiscard]] std::string label(size_t env) const {
    const size_t number = traits.first_number + env * traits.number_step;
    return traits.name + " (environment " + std::to_string(number) + ")";
  }
  [[nodiscard]] Blocks batch_blocks() const {
    return {blocks.num_envs, traits.batch_block > 0 ? traits.batch_block : blocks.size};
  }

  const EnvTraits traits;
  const Blocks blocks;
  std::vector<Reports> reports;           // by block, if it reports
  mutable std::atomic<bool> busy{false};  // set while a call from Python is using it
};

}  // namespace pgcore
