#include "rollout/trajectory.h"

namespace pgcore {

Trajectory::Trajectory(const Env& source)
    : env(source), first_age(env.blocks, 1), steps(env.blocks.count()) {}

void Trajectory::grow(size_t wanted) {
  if (wanted <= capacity_) return;
  const size_t blocks = env.blocks.count();
  const size_t action_width = env.traits.spaces.action_width();
  const double rough_slots =
      (static_cast<double>(wanted) + 1) * static_cast<double>(blocks * env.blocks.size);
  MemoryBudget::require_room(rough_slots * sizeof(float) *
                             static_cast<double>(2 * env.obs_width() + action_width + 4));
  if (rough_slots > static_cast<double>(kMaxSlots)) {
    throw TooLarge("a batch may hold at most 2^31 steps; use fewer environments or steps");
  }
  // The extra line takes the vectors that overhang a block's last row.
  const size_t stride = Env::column_stride((wanted + 1) * env.blocks.size + kLine);
  const size_t total = stride * blocks;
  Buffer<float> new_obs = env.make_obs(total);
  Buffer<float> new_final_obs = env.make_obs(total);
  Buffer<float> new_actions(Env::column_stride(total), action_width);
  Buffer<float> new_log_probs(total);
  Buffer<float> new_rewards(total);
  Buffer<std::int32_t> new_flags(total);
  Buffer<std::uint32_t> new_valid(total);

  const auto keep = [&]<class T>(Strided<T> from, Strided<T> to, size_t features) {
    for (size_t block = 0; block < blocks; ++block) {
      if (steps[block] == 0) continue;
      const size_t size = used(block) + env.blocks.lanes(block);
      const bool by_feature = from.sample_stride == 1;
      for (size_t feature = 0; feature < (by_feature ? features : 1); ++feature) {
        std::copy_n(&from.at(block * block_stride_, feature), size * from.sample_stride,
                    &to.at(block * stride, feature));
      }
    }
  };
  keep(obs(), env.obs_table(new_obs), env.obs_width());
  keep(final_obs(), env.obs_table(new_final_obs), env.obs_width());
  keep(actions(), Table{new_actions.data(), 1, Env::column_stride(total)}, action_width);
  keep(Table{log_probs.data()}, Table{new_log_probs.data()}, 1);
  keep(Table{rewards.data()}, Table{new_rewards.data()}, 1);
  keep(Strided<std::int32_t>{flags.data()}, Strided<std::int32_t>{new_flags.data()}, 1);

  obs_ = std::move(new_obs);
  final_obs_ = std::move(new_final_obs);
  actions_ = std::move(new_actions);
  log_probs = std::move(new_log_probs);
  rewards = std::move(new_rewards);
  flags = std::move(new_flags);
  valid_ = std::move(new_valid);
  capacity_ = wanted;
  block_stride_ = stride;
}

void Trajectory::list_valid(size_t block, size_t place, size_t transitions) {
  std::uint32_t* next = valid_.data() + place;
  const std::uint32_t* end = next + transitions;
  auto at = static_cast<std::uint32_t>(slot(block, 0));
  if (transitions == used(block)) {
    std::iota(next, next + transitions, at);
    return;
  }
  for (const std::int32_t* flag = flags.data(); next < end; ++at) {
    *next = at;
    next += flag[at] == kSkipped ? 0 : 1;
  }
}

}  // namespace pgcore
