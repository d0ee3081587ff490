#include "learn/estimator.h"

namespace pgcore {
namespace {

std::optional<Pass> pass_for(const Model& model, const char* output) {
  return model.graph.find(output) ? std::optional(model.pass(false, output)) : std::nullopt;
}

}  // namespace

Estimator::Estimator(Model& learning, Batch& source)
    : model(learning),
      batch(source),
      critic(pass_for(model, "value")),
      q_critic(pass_for(model, "q")),
      values(source.add({.name = "values", .has_next = true})),
      final_values(source.add({.name = "final_values"})),
      targets(source.add({.name = "targets"})),
      advantages(source.add({.name = "advantages"})),
      sums_(model.context, batch, 4 * model.spaces.dense + 4),
      running_return_(batch.blocks, 1) {
  require(model.spaces.fits(batch.env.traits.spaces), "the policy was made for other spaces");
}

void Estimator::configure(const EstimatorSettings& rule) {
  require(critic || (!rule.bootstrap && rule.baseline != Baseline::kValue),
          "this estimator needs a critic");
  settings = rule;
}

void Estimator::list_state(StateList& state) {
  return_moments_.list_state("return_", state);
  baseline_moments_.list_state("baseline_", state);
  state.add("running_return", running_return_);
  state.add_scalar("reward_rate", reward_rate);
  state.add_scalar("reward_rate_batches", rate_batches_);
}

template <class Visit>
void Estimator::for_each_segment(size_t block, Visit visit) const {
  const size_t lanes = batch.blocks.lanes(block);
  const size_t end = batch.slot(block, batch.steps[block]);
  const std::int32_t* flags = batch.endings();
  for (size_t lane = 0; lane < lanes; ++lane) {
    std::int32_t age = batch.first_age.row(block)[lane];
    for (size_t at = batch.slot(block, 0) + lane; at < end; at += lanes) {
      if (flags[at] == kSkipped) continue;
      Segment segment{at, lanes, 1, std::exchange(age, 0), lane};
      for (; flags[at] == 0 && at + lanes < end; at += lanes) ++segment.length;
      visit(segment);
    }
  }
}

// advantages = change(slot), a vector at a time. It overhangs only a block's spare row.
template <class Change>
void Estimator::change_advantages(Change change) {
  sums_.each(1, [&](size_t block, size_t) {
    float* out = advantages.data();
    const size_t begin = batch.slot(block, 0);
    const size_t end = begin + batch.used(block);
    for (size_t at = begin; at < end; at += kLanes) store(out + at, change(at));
  });
}

void Estimator::estimate(bool learn) {
  count_samples();
  if (learn && settings.scale_rewards) update_reward_scale();
  if (critic) evaluate_critic(*critic);
  if (learn && settings.differential) update_reward_rate();
  compute_targets();
  subtract_baseline(learn);
}

void Estimator::count_samples() {
  std::array<double, 2> counts{static_cast<double>(batch.count),
                               static_cast<double>(batch.episodes)};
  model.context.reduce(counts);
  total_steps = counts[0];
  // Dividing whole episodes by their sampled number of steps would bias the estimate.
  const bool by_episode = batch.whole_episodes && !settings.differential;
  divisor = std::max(1.0, counts[by_episode ? 1 : 0]) / settings.objective_scale;
}

float Estimator::reward_scale() const {
  const double mean = return_moments_.mean[0];
  // The second term keeps the scale sane when every return is the same.
  const double spread = std::max(return_moments_.variance[0], 1e-4 * mean * mean);
  return spread > 1e-30 ? static_cast<float>(1 / std::sqrt(spread)) : 1;
}

// The scale is one over the standard deviation of a running discounted sum of rewards.
void Estimator::update_reward_scale() {
  const double centre = return_moments_.mean[0];
  const double gamma = settings.gamma;
  const auto totals = sums_.sum(2, 4, [&](size_t block, double* sums) {
    for_each_segment(block, [&](const Segment& segment) {
      double& carried = running_return_.row(block)[segment.lane];
      double running = segment.age == 0 ? 0 : carried;
      double sum = 0;
      double squares = 0;
      for (size_t at = segment.first; at < segment.end(); at += segment.stride) {
        running = gamma * running + batch.rewards.data()[at];
        sum += running - centre;
        squares += (running - centre) * (running - centre);
      }
      carried = running;
      sums[0] += sum;
      sums[1] += squares;
    });
  });
  return_moments_.merge(totals.data(), total_steps, [=](size_t) { return centre; });
}

// The rate follows each batch's mean reward: a plain average at first, then a moving one.
void Estimator::update_reward_rate() {
  if (settings.reward_rate_lr == 0 || total_steps == 0) return;
  const auto totals = sums_.sum(2, 1, [&](size_t block, double* sums) {
    sums_.add_moments(block, sums, [&](size_t at) { return load(batch.rewards.data() + at); });
  });
  rate_batches_ += 1;
  const double step = std::max(settings.reward_rate_lr, 1 / rate_batches_);
  reward_rate += step * (totals[0] / total_steps - reward_rate);
}

// The values of the batch's own steps, then of the observations that follow them.
void Estimator::evaluate_critic(const Pass& pass) {
  model.evaluate(pass, inputs(), batch.samples(), values.data());
  ThreadPool& pool = model.context.pool;
  const size_t cost = batch.blocks.num_envs * pass.cost + batch.count / 8;
  pool.run(batch.steps.size(), cost, [&](size_t block, size_t worker) {
    if (batch.steps[block] == 0) return;
    const auto evaluate = [&](Inputs from, Samples samples, Samples slots, const Column& to) {
      for (size_t tile = 0; tile < samples.tiles(); ++tile) {
        const float* row = model.values(pass, worker, from, samples.tile(tile));
        scatter(row, 1, slots.tile(tile), to.table());
        pool.poll(worker, kTile * pass.cost);
      }
    };
    const size_t lanes = batch.blocks.lanes(block);
    const size_t end = batch.slot(block, batch.steps[block]);
    for (size_t first = end; first < end + lanes; first += kTile) {
      std::array<std::uint32_t, kTile> slots;
      Samples going_on{slots.data()};
      for (size_t at = first; at < std::min(first + kTile, end + lanes); ++at) {
        if (batch.endings()[at - lanes] == 0)
          slots[going_on.count++] = static_cast<std::uint32_t>(at);
      }
      evaluate(inputs(), going_on, going_on, values);
    }
    const FinalObservations& ended = batch.finals[block];
    const size_t count = ended.slots.size();
    evaluate({{{ended.rows.data(), batch.obs.width, 1}}}, Samples::run(0, count),
             {ended.slots.data(), 0, count}, final_values);
  });
}

void Estimator::compute_targets() {
  const ReturnRule rule{.gamma = settings.differential ? 1 : settings.gamma,
                        .lambda = settings.lambda,
                        .n_steps = settings.n_steps,
                        .reward_offset = static_cast<float>(reward_rate),
                        .reward_scale = reward_scale()};
  sums_.each(2 + settings.n_steps / kLanes, [&](size_t block, size_t worker) {
    const size_t first = batch.slot(block, 0);
    const size_t lanes = batch.blocks.lanes(block);
    Transitions data{batch.steps[block], lanes, batch.rewards.data() + first,
                     batch.endings() + first};
    if (settings.bootstrap) {
      data.next_values = values.data() + first + lanes;
      data.final_values = final_values.data() + first;
    }
    compute_returns(data, rule, targets.data() + first,
                    [&](size_t cost) { model.context.pool.poll(worker, cost); });
  });
}

void Estimator::explain_variance() {
  const auto target = [&](size_t at) { return load(targets.data() + at); };
  const auto error = [&](size_t at) { return target(at) - load(values.data() + at); };
  const double spread = sums_.mean_and_variance(total_steps, target).second;
  const double missed = sums_.mean_and_variance(total_steps, error).second;
  explained_variance = spread > 0 ? 1 - missed / spread : 0;
}

void Estimator::subtract_baseline(bool learn) {
  const float* signal = advantages.data();
  if (q_critic) {
    model.evaluate(*q_critic, inputs(), batch.samples(), advantages.data());
  } else if (settings.whole_return) {
    sums_.each(3, [&](size_t block, size_t) {
      for_each_segment(block, [&](const Segment& segment) {
        for (size_t at = segment.first; at < segment.end(); at += segment.stride) {
          advantages.data()[at] = targets.data()[segment.first];
        }
      });
    });
  } else {
    signal = targets.data();
  }
  if (settings.baseline == Baseline::kValue) {
    const float* baseline = values.data();
    change_advantages([=](size_t at) { return load(signal + at) - load(baseline + at); });
    return;
  }
  // Whole returns are averaged over episodes, and rewards-to-go over steps.
  std::array<double, 3> totals{};
  if (settings.baseline != Baseline::kNone) {
    const auto add = [&](size_t block, double* sums) {
      if (settings.whole_return) {
        for_each_segment(block, [&](const Segment& segment) {
          sums[0] += signal[segment.first];
          sums[2] += 1;
        });
      } else {
        sums_.add_moments(block, sums, [=](size_t at) { return load(signal + at); });
      }
    };
    std::ranges::copy(sums_.sum(3, 1, add), totals.begin());
  }
  const double count = settings.whole_return ? totals[2] : total_steps;
  double baseline =
      settings.baseline == Baseline::kLeaveOneOut ? 0 : totals[0] / std::max(count, 1.0);
  if (settings.baseline == Baseline::kRunningMean) {
    // Earlier batches only, which keeps it unbiased. The very first has just its own mean.
    if (baseline_moments_.count > 0) baseline = baseline_moments_.mean[0];
    if (learn) baseline_moments_.merge(totals.data(), count, [](size_t) { return 0.0; });
  }
  const Vec shift(static_cast<float>(baseline));
  change_advantages([=](size_t at) { return load(signal + at) - shift; });
  if (settings.baseline == Baseline::kLeaveOneOut) leave_one_out(totals[0], count);
}

// Each episode's baseline is the mean of the others, so it is independent of its actions.
void Estimator::leave_one_out(double sum, double count) {
  sums_.each(5, [&](size_t block, size_t) {
    for_each_segment(block, [&](const Segment& segment) {
      const size_t own_count = settings.whole_return ? 1 : segment.length;
      double own = 0;
      for (size_t i = 0; i < own_count; ++i)
        own += advantages.data()[segment.first + i * segment.stride];
      const double others = count - static_cast<double>(own_count);
      const auto baseline = static_cast<float>(others > 0 ? (sum - own) / others : 0);
      for (size_t at = segment.first; at < segment.end(); at += segment.stride) {
        advantages.data()[at] -= baseline;
      }
    });
  });
}

void Estimator::weigh() {
  if (critic) explain_variance();
  const float* raw = advantages.data();
  if (settings.normalize && total_steps > 1) {
    const auto moments =
        sums_.mean_and_variance(total_steps, [=](size_t at) { return load(raw + at); });
    const auto mean = static_cast<float>(moments.first);
    const double spread = std::sqrt(moments.second);
    // Equal advantages differ from their mean by rounding alone, which must not be blown up.
    const auto scale = static_cast<float>(1 / (spread + 1e-18 + 1e-6 * std::abs(mean)));
    change_advantages([=](size_t at) { return (load(raw + at) - mean) * scale; });
  }
  // A whole return is already discounted from the episode's start.
  if (!settings.discount_steps || settings.whole_return) return;
  sums_.each(4, [&](size_t block, size_t) {
    for_each_segment(block, [&](const Segment& segment) {
      double weight = segment.age == 0 ? 1 : std::pow(double{settings.gamma}, segment.age);
      for (size_t at = segment.first; at < segment.end(); at += segment.stride) {
        advantages.data()[at] *= static_cast<float>(weight);
        weight *= settings.gamma;
      }
    });
  });
}

}  // namespace pgcore
