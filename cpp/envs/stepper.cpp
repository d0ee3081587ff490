#include "envs/stepper.h"

namespace pgcore {

Stepper::Stepper(Env& stepped)
    : env(stepped),
      active_(env.blocks, 1),
      stride_(round_up(env.blocks.size, kLine)),
      actions_(stride_, env.traits.spaces.action_width()),
      obs_(env.make_obs(stride_)),
      final_obs_(env.make_obs(stride_)),
      rewards_(stride_),
      flags_(stride_) {}

void Stepper::copy_obs(size_t block, float* obs) const {
  const Table from = env.obs_table(obs_);
  const size_t width = env.obs_width();
  const size_t lanes = env.blocks.lanes(block);
  float* to = obs + env.blocks.first(block) * width;
  if (!env.traits.by_feature) {
    std::copy_n(from.data, lanes * width, to);
    return;
  }
  for (size_t feature = 0; feature < width; ++feature) {
    const float* column = &from.at(0, feature);
    for (size_t lane = 0; lane < lanes; ++lane) to[lane * width + feature] = column[lane];
  }
}

void Stepper::reset(float* obs) {
  for (size_t block = 0; block < env.blocks.count(); ++block) {
    env.reset(block);
    env.observe(block, env.obs_table(obs_));
    copy_obs(block, obs);
    std::fill_n(active_.row(block), env.blocks.lanes(block), 1);
  }
}

void Stepper::step(ConstTable actions, std::int32_t time_limit, const Results& results) {
  const Table obs = env.obs_table(obs_);
  const Table final_obs = env.obs_table(final_obs_);
  const size_t width = env.obs_width();
  for (size_t block = 0; block < env.blocks.count(); ++block) {
    const size_t first = env.blocks.first(block);
    const size_t lanes = env.blocks.lanes(block);
    std::int32_t* active = active_.row(block);
    for (size_t a = 0; a < env.traits.spaces.action_width(); ++a) {
      float* column = &actions_[a * stride_];
      for (size_t lane = 0; lane < lanes; ++lane) column[lane] = actions.at(first + lane, a);
    }
    // A step need not write the observations of lanes that sit it out.
    if (std::find(active, active + lanes, 0) != active + lanes) env.observe(block, obs);
    env.step(block, {{actions_.data(), 1, stride_},
                     active,
                     time_limit,
                     kDone,
                     obs,
                     final_obs,
                     rewards_.data(),
                     flags_.data()});
    const std::int32_t* flags = flags_.data();
    const float* rewards = rewards_.data();
    for (size_t lane = 0; lane < lanes; ++lane) {
      const float reward = rewards[lane];
      results.rewards[first + lane] = flags[lane] == kSkipped ? 0 : reward;
    }
    std::transform(flags, flags + lanes, results.terminated + first,
                   [](std::int32_t flag) { return (flag & kTerminated) != 0; });
    std::transform(flags, flags + lanes, results.truncated + first,
                   [](std::int32_t flag) { return (flag & kTruncated) != 0; });
    std::transform(flags, flags + lanes, active,
                   [](std::int32_t flag) { return (flag & kDone) == 0; });
    for_each_flagged(flags, lanes, kDone, [&](size_t lane) {
      for (size_t i = 0; i < width; ++i) obs.at(lane, i) = final_obs.at(lane, i);
    });
    copy_obs(block, results.obs);
  }
}

}  // namespace pgcore
