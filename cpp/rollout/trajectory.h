// The buffer that a rollout fills.
#pragma once

#include "envs/env.h"

namespace pgcore {

// Each block has its own stretch of slots, in time order: (step, lane), with one more row for the
// observations that follow the last step. Columns are indexed by slot.
class Trajectory {
 public:
  static constexpr size_t kMaxSlots = size_t{1} << 31;

  explicit Trajectory(const Env& source);

  // Makes room for `wanted` steps in each block, and keeps what is there.
  void grow(size_t wanted);
  // Lists the slots of one block that hold a transition, from `place` in the list on.
  void list_valid(size_t block, size_t place, size_t transitions);

  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] size_t slots() const { return block_stride_ * env.blocks.count(); }
  [[nodiscard]] size_t slot(size_t block, size_t step) const {
    return block * block_stride_ + step * env.blocks.lanes(block);
  }
  [[nodiscard]] size_t used(size_t block) const { return steps[block] * env.blocks.lanes(block); }
  [[nodiscard]] Table obs() const { return env.obs_table(obs_); }
  [[nodiscard]] Table final_obs() const { return env.obs_table(final_obs_); }
  [[nodiscard]] Table actions() const { return {actions_.data(), 1, Env::column_stride(slots())}; }
  [[nodiscard]] Observations observations() const {
    return {obs().read_only(), env.traits.masked, true};
  }
  [[nodiscard]] Samples samples() const { return {valid_.data(), 0, count}; }

  const Env& env;
  Buffer<float> log_probs;
  Buffer<float> rewards;
  Buffer<std::int32_t> flags;
  LaneArray<std::int32_t> first_age;  // steps that each episode had taken before this rollout
  std::vector<size_t> steps;          // rows in use, by block
  size_t count = 0;                   // transitions
  size_t episodes = 0;                // episodes that ended
  bool whole_episodes = false;

 private:
  size_t capacity_ = 0;
  size_t block_stride_ = 0;
  Buffer<float> obs_;
  Buffer<float> final_obs_;  // written only where an episode ends
  Buffer<float> actions_;
  Buffer<std::uint32_t> valid_;
};

}  // namespace pgcore
