#include "rollout/collector.h"

#include "envs/time_limit.h"

namespace pgcore {
namespace {

constexpr size_t kFirstCapacity = 16;

}  // namespace

Collector::Collector(Env& source)
    : env(source),
      batch(env, env.batch_blocks()),
      written_(batch.blocks.size == env.blocks.size ? batch : staged_.emplace(env, env.blocks)),
      streams_(env.blocks),
      noise_(env.blocks, env.traits.spaces.action_width() + 1),
      age_(env.blocks, 1),
      total_(env.blocks, 1),
      return_sums_(env.blocks, 1),
      weight_(env.blocks, 1),
      fresh_noise_(env.blocks, noise_.fields()),
      applied_(env.blocks, env.traits.spaces.action_width()),
      final_obs_(env.make_obs(env.blocks.count() * round_up(env.blocks.size, kLine))),
      active_(env.blocks, 1),
      live_lanes_(env.blocks, 1),
      episodes_left_(env.blocks, 1),
      steps_left_(env.blocks, 1),
      progress_(env.blocks.count()) {}

void Collector::seed(std::uint64_t seed, std::uint64_t first_index) {
  env.seed(seed, first_index);
  streams_.seed(seed, Purpose::kActions, first_index);
  must_restart_ = 1;
}

void Collector::list_state(StateList& state) {
  state.add<std::uint32_t>("random", streams_);
  state.add("noise", noise_);
  state.add("age", age_);
  state.add("return", total_);
  state.add_scalar("must_restart", must_restart_);
}

Tally Collector::collect(Model& model, const Plan& plan) {
  return collect(model, plan, {model.parameters.data(), 0, env.blocks.count()});
}

Tally Collector::collect(Model& model, const Plan& plan, Population population) {
  env.entered([&] { run(model, plan, population); });
  return finish(model.context.pool, plan);
}

void Collector::run(Model& model, const Plan& plan, Population population) {
  require(model.spaces.fits(env.traits.spaces), "the policy was made for other spaces");
  const bool whole = plan.steps == 0;
  require(whole == (plan.episodes > 0 || plan.min_steps > 0), "ask for a window or for episodes");
  require(!whole || plan.time_limit > 0, "whole episodes need a time limit");
  const size_t blocks = std::min(population.count, env.blocks.count());
  batch.clear(whole);
  written_.clear(whole);
  const size_t expected =
      std::max({plan.steps, plan.min_steps, plan.episodes / env.blocks.num_envs});
  const size_t rows = whole ? std::max(expected, kFirstCapacity) : plan.steps;
  written_.grow(plan.keep_steps ? rows : kFirstCapacity);
  for (size_t block = 0; block < progress_.size(); ++block) {
    Progress& progress = progress_[block];
    progress.tally = {};
    progress.row = progress.live = 0;
    progress.episodes.clear();
    std::fill_n(return_sums_.row(block), env.blocks.lanes(block), 0.0);
  }
  const bool restart = restarts(plan);
  must_restart_ = 1;  // if this rollout is cut short, environments may be left in mid-step
  // A narrow block pays for whole vectors, and each step has a fixed cost as well.
  const size_t step_cost =
      200 + round_up(env.blocks.size, 4) * (model.acting.cost + env.traits.cost);
  const size_t cost = blocks * step_cost * (whole ? std::max(expected, last_rows_) : plan.steps);
  for (bool first = true;; first = false) {
    model.context.pool.run(
        blocks, env.traits.thread_safe ? cost : 0, [&](size_t block, size_t worker) {
          if (first) begin(plan, block, restart, worker);
          Progress& progress = progress_[block];
          const float* weights = population.first + block * population.stride;
          while (progress.live > 0) {
            if (progress.row == written_.capacity()) {
              if (plan.keep_steps) break;
              progress.row = 0;
              env.observe(block, written_.obs.table().from(written_.slot(block, 0)));
            }
            advance(model, weights, plan, block, worker);
            model.context.pool.poll(worker, step_cost);
          }
          written_.steps[block] = plan.keep_steps ? progress.row : 0;
        });
    if (std::ranges::all_of(progress_, [](const Progress& p) { return p.live == 0; })) break;
    written_.grow(2 * written_.capacity());
  }
  must_restart_ = whole && !env.traits.can_pause ? 1 : 0;
}

bool Collector::restarts(const Plan& plan) const {
  if (must_restart_ != 0 || env.stale()) return true;
  if (plan.steps > 0) return false;
  bool under_way = !env.traits.can_pause;
  for (size_t block = 0; block < env.blocks.count() && !under_way; ++block) {
    const std::span ages(age_.row(block), env.blocks.lanes(block));
    under_way = std::ranges::any_of(ages, [](std::int32_t steps) { return steps != 0; });
  }
  return under_way;
}

void Collector::begin(const Plan& plan, size_t block, bool restart, size_t worker) {
  const size_t lanes = env.blocks.lanes(block);
  const size_t envs = plan.per_block ? lanes : env.blocks.num_envs;
  const size_t first = plan.per_block ? 0 : env.blocks.first(block);
  std::int32_t* age = age_.row(block);
  if (restart) {
    env.reset(block, worker);
    std::fill_n(age, lanes, 0);
    std::fill_n(total_.row(block), lanes, 0.0);
  }
  std::copy_n(age, lanes, written_.first_age.row(block));
  std::fill_n(weight_.row(block), lanes, 1.0);
  Progress& progress = progress_[block];
  const size_t each = plan.episodes / envs;
  const size_t extra = plan.episodes % envs;
  for (size_t lane = 0; lane < lanes; ++lane) {
    const size_t share = each + (first + lane < extra ? 1 : 0);
    episodes_left_.row(block)[lane] = static_cast<std::int64_t>(share);
    steps_left_.row(block)[lane] = static_cast<std::int64_t>(plan.min_steps);
    const bool active = plan.steps + plan.min_steps + share > 0;
    active_.row(block)[lane] = active ? 1 : 0;
    progress.live += active ? 1 : 0;
  }
  progress.listed = 0;
  progress.elapsed = 0;
  env.observe(block, written_.obs.table().from(written_.slot(block, 0)));
}

// The network sees only lanes that are still going, packed together.
Samples Collector::acting_lanes(size_t block) {
  const size_t lanes = env.blocks.lanes(block);
  Progress& progress = progress_[block];
  if (progress.live == lanes || !env.traits.can_pause) return Samples::run(0, lanes);
  std::uint32_t* list = live_lanes_.row(block);
  if (progress.listed != progress.live) {
    progress.listed = 0;
    for_each_flagged(active_.row(block), lanes, 1, [&](size_t lane) {
      list[progress.listed++] = static_cast<std::uint32_t>(lane);
    });
  }
  return {list, 0, progress.live};
}

void Collector::advance(Model& model, const float* weights, const Plan& plan, size_t block,
                        size_t worker) {
  Progress& progress = progress_[block];
  const size_t slot = written_.slot(block, progress.row);
  if (!plan.deterministic) draw_noise(model, plan, block);
  const Samples lanes = acting_lanes(block);
  if (env.traits.thread_safe) {
    for (size_t tile = 0; tile < lanes.tiles(); ++tile) {
      choose(model, weights, plan, block, lanes.tile(tile), worker);
    }
  } else {  // this is the calling thread, and the others are free
    model.context.for_each_tile(lanes, model.acting.cost, [&](Samples tile, size_t helper) {
      choose(model, weights, plan, block, tile, helper);
    });
  }
  announce_step(env.blocks.lanes(block), active_.row(block), age_.row(block), plan.time_limit,
                written_.endings() + slot);
  env.step(block, {.actions = {applied_.row(block), 1, applied_.stride()},
                   .keep_final = plan.keep_final,
                   .obs = written_.obs.table().from(slot + env.blocks.lanes(block)),
                   .final_obs = final_obs(block),
                   .rewards = written_.rewards.data() + slot,
                   .flags = written_.endings() + slot,
                   .worker = worker});
  account(plan, block, slot);
  ++progress.row;
  if (++progress.elapsed == plan.steps) progress.live = 0;
}

void Collector::draw_noise(const Model& model, const Plan& plan, size_t block) {
  const float kept = plan.noise_correlation;
  const size_t stride = noise_.stride();
  const size_t lanes = env.blocks.lanes(block);
  const std::int32_t* actives = active_.row(block);
  float* fresh = fresh_noise_.row(block);
  const BlockStreams streams = streams_.of(block);
  for (size_t lane = 0; lane < lanes; lane += kLanes) {
    const Mask active = has_bits(load(actives + lane), 1);
    if (xsimd::none(active)) continue;
    LaneRandom random = streams.get_lanes(lane);
    model.distribution.draw_noise(random, fresh + lane, stride);
    streams.put_lanes(lane, random, active);
    if (model.spaces.continuous() == 0) continue;
    // An AR(1) process, started anew with each episode: every step's noise is still N(0, 1). It
    // runs with no correlation too, because the next rollout may have some.
    const Mask continues = has_bits(load(age_.row(block) + lane), ~0);
    for (size_t row = model.spaces.categories.size(); row < noise_.fields(); ++row) {
      float* last = noise_.row(block, row) + lane;
      const Vec drawn = load(fresh + row * stride + lane);
      const Vec noise =
          where(continues, kept * load(last) + std::sqrt(1 - kept * kept) * drawn, drawn);
      store(last, where(active, noise, load(last)));
      store(fresh + row * stride + lane, noise);
    }
  }
}

void Collector::choose(Model& model, const float* weights, const Plan& plan, size_t block,
                       Samples lanes, size_t worker) {
  const size_t slot = written_.slot(block, progress_[block].row);
  const size_t width = model.spaces.action_width();
  const Distribution& distribution = model.distribution;
  DistributionTile& head = model.infer(weights, worker, {written_.observations(slot)}, lanes);
  if (plan.deterministic) distribution.mode(head);
  if (!plan.deterministic || plan.keep_log_probs) distribution.prepare(head, plan.keep_log_probs);
  if (!plan.deterministic) {
    gather({fresh_noise_.row(block), 1, fresh_noise_.stride()}, width, lanes, head.noise.data());
    distribution.sample(head);
  }
  if (plan.keep_log_probs) {
    TileRow row;
    distribution.log_prob(head, row);
    scatter(row.data(), 1, lanes, {written_.log_probs.data() + slot});
  }
  if (plan.keep_steps)
    scatter(head.actions.data(), width, lanes, written_.actions.table().from(slot));
  distribution.clip(head);
  scatter(head.actions.data(), width, lanes, {applied_.row(block), 1, applied_.stride()});
}

void Collector::account(const Plan& plan, size_t block, size_t slot) {
  const size_t lanes = env.blocks.lanes(block);
  std::int32_t* flags = written_.endings() + slot;
  float* rewards = written_.rewards.data() + slot;
  const std::int32_t* active = active_.row(block);
  std::int32_t* age = age_.row(block);
  size_t transitions = 0;
  for (size_t lane = 0; lane < lanes; lane += kLanes) {
    const IntVec flag = load(flags + lane);
    const Mask real = has_bits(load(active + lane), 1) & ~has_bits(flag, kSkipped);
    store(flags + lane, where(real, flag, IntVec(kSkipped)));
    store(rewards + lane, where(real, load(rewards + lane), Vec(0.0F)));
    store(age + lane, load(age + lane) + where(real, IntVec(1), IntVec(0)));
    transitions += static_cast<size_t>(std::popcount(real.mask()));
  }
  progress_[block].tally.steps += transitions;
  double* total = total_.row(block);
  if (plan.discount == 1) {
    for (size_t lane = 0; lane < lanes; ++lane) total[lane] += rewards[lane];
  } else {
    double* weight = weight_.row(block);
    for (size_t lane = 0; lane < lanes; ++lane) {
      total[lane] += weight[lane] * rewards[lane];
      weight[lane] *= flags[lane] == kSkipped ? 1 : plan.discount;
    }
  }
  for_each_flagged(flags, lanes, kDone, [&](size_t lane) {
    if (plan.keep_steps && (flags[lane] & ~plan.keep_final) == 0) {
      keep_final(block, lane, slot + lane);
    }
    end_episode(plan, block, lane, flags[lane]);
  });
}

Table Collector::final_obs(size_t block) const {
  return env.obs_table(final_obs_).from(block * round_up(env.blocks.size, kLine));
}

void Collector::keep_final(size_t block, size_t lane, size_t slot) {
  FinalObservations& ended = written_.finals[block];
  const Table from = final_obs(block);
  for (size_t i = 0; i < written_.obs.width; ++i) ended.rows.push_back(from.at(lane, i));
  ended.slots.push_back(static_cast<std::uint32_t>(slot));
}

void Collector::end_episode(const Plan& plan, size_t block, size_t lane, std::int32_t flags) {
  Progress& progress = progress_[block];
  const double total = std::exchange(total_.row(block)[lane], 0);
  const std::int32_t length = std::exchange(age_.row(block)[lane], 0);
  Tally& tally = progress.tally;
  ++tally.episodes;
  tally.terminations += (flags & kTerminated) != 0 ? 1 : 0;
  return_sums_.row(block)[lane] += total;
  tally.length_sum += length;
  tally.longest = std::max(tally.longest, length);
  if (plan.keep_episodes)
    progress.episodes.push_back({env.blocks.first(block) + lane, total, length});
  if (plan.steps > 0) return;
  weight_.row(block)[lane] = 1;
  const std::int64_t episodes_left = --episodes_left_.row(block)[lane];
  const std::int64_t steps_left = steps_left_.row(block)[lane] -= length;
  if (episodes_left <= 0 && steps_left <= 0) {
    active_.row(block)[lane] = 0;
    --progress.live;
  }
}

Tally Collector::tally() const {
  Tally sum;
  for (size_t block = 0; block < progress_.size(); ++block) {
    sum.add(progress_[block].tally);
    const double* returns = return_sums_.row(block);
    sum.return_sum = std::accumulate(returns, returns + env.blocks.lanes(block), sum.return_sum);
  }
  return sum;
}

Tally Collector::finish(ThreadPool& pool, const Plan& plan) {
  size_t place = 0;
  last_rows_ = 1;
  for (Progress& progress : progress_) {
    progress.place = std::exchange(place, place + progress.tally.steps);
    last_rows_ = std::max(last_rows_, progress.elapsed);
  }
  const Tally sum = tally();
  if (plan.keep_steps && staged_) {
    std::vector<Stretch> stretches;
    stretches.reserve(progress_.size());
    for (size_t block = 0; block < progress_.size(); ++block) {
      stretches.push_back(staged_->stretch(block));
    }
    batch.assemble(stretches, staged_->whole_episodes);
  } else if (plan.keep_steps) {
    pool.run(progress_.size(), sum.steps / 2, [&](size_t block, size_t) {
      batch.list_valid(block, progress_[block].place, progress_[block].tally.steps);
    });
    batch.count = sum.steps;
    batch.episodes = sum.episodes;
  }
  return sum;
}

std::vector<Episode> Collector::episodes() const {
  std::vector<Episode> all;
  for (const Progress& progress : progress_) {
    all.insert(all.end(), progress.episodes.begin(), progress.episodes.end());
  }
  std::ranges::stable_sort(all, {}, &Episode::env);
  return all;
}

}  // namespace pgcore
