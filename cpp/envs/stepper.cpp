#include "envs/stepper.h"

#include "envs/time_limit.h"

namespace pgcore {

Stepper::Stepper(Env& stepped)
    : env(stepped),
      active_(env.blocks, 1),
      age_(env.blocks, 1),
      actions_(kTile, env.traits.spaces.action_width()),
      obs_(env.make_obs(kTile)),
      rows_(kTile, env.obs_width()),
      rewards_(kTile),
      flags_(kTile) {
  require(env.blocks.size <= kTile && env.traits.thread_safe, "this environment cannot be stepped");
}

void Stepper::copy_obs(size_t block, float* obs) const {
  const Table from = env.obs_table(obs_);
  const size_t width = env.obs_width();
  const size_t lanes = env.blocks.lanes(block);
  // Each vector overhangs its row, and a later store covers that: so the last features go first.
  for (size_t first = round_up(width, kLanes); env.traits.by_feature && first > 0;) {
    first -= kLanes;
    transpose([=](size_t feature) { return &from.at(0, first + feature); },
              std::min(kLanes, width - first), lanes, &rows_[first], width);
  }
  std::copy_n(env.traits.by_feature ? rows_.data() : from.data, lanes * width,
              obs + env.blocks.first(block) * width);
}

void Stepper::report_all(size_t block) {
  for (size_t lane = 0; env.traits.reports_always && lane < env.blocks.lanes(block); ++lane) {
    env.report(block, lane);
  }
}

void Stepper::reset(float* obs) {
  for (size_t block = 0; block < env.blocks.count(); ++block) {
    env.reset(block, 0);
    report_all(block);
    env.observe(block, env.obs_table(obs_));
    copy_obs(block, obs);
    std::fill_n(active_.row(block), env.blocks.lanes(block), 1);
    std::fill_n(age_.row(block), env.blocks.lanes(block), 0);
  }
}

void Stepper::observe() {
  for (size_t block = 0; block < env.blocks.count(); ++block) {
    env.assigned(block);
    env.observe(block, env.obs_table(obs_));
  }
}

void Stepper::list_state(StateList& state) { state.add("active", active_); }

void Stepper::step(ConstTable actions, std::int32_t time_limit, const Results& results) {
  const Table obs = env.obs_table(obs_);
  std::fill_n(results.terminated, env.blocks.num_envs, false);
  std::fill_n(results.truncated, env.blocks.num_envs, false);
  for (size_t block = 0; block < env.blocks.count(); ++block) {
    const size_t first = env.blocks.first(block);
    const size_t lanes = env.blocks.lanes(block);
    std::int32_t* active = active_.row(block);
    std::int32_t* age = age_.row(block);
    gather(actions, env.traits.spaces.action_width(), Samples::run(first, lanes), actions_.data());
    announce_step(lanes, active, age, time_limit, flags_.data());
    env.step(block, {.actions = {actions_.data(), 1, kTile},
                     .keep_final = 0,
                     .restarts_late = true,
                     .obs = obs,
                     .final_obs = {},
                     .rewards = rewards_.data(),
                     .flags = flags_.data()});
    report_all(block);
    const std::int32_t* flags = flags_.data();
    float* rewards = rewards_.data();
    for (size_t lane = 0; lane < lanes; lane += kLanes) {
      const IntVec flag = load(flags + lane);
      store(active + lane, where(has_bits(flag, kDone), IntVec(0), IntVec(1)));
      store(age + lane, where(has_bits(flag, kDone | kSkipped), IntVec(0), load(age + lane) + 1));
      store(rewards + lane, where(has_bits(flag, kSkipped), Vec(0.0F), load(rewards + lane)));
    }
    std::copy_n(rewards, lanes, results.rewards + first);
    for_each_flagged(flags, lanes, kDone, [=, this](size_t lane) {
      if (!env.traits.reports_always) env.report(block, lane);
      results.terminated[first + lane] = (flags[lane] & kTerminated) != 0;
      results.truncated[first + lane] = (flags[lane] & kTruncated) != 0;
    });
    copy_obs(block, results.obs);
  }
}

}  // namespace pgcore
