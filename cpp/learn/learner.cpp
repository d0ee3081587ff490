#include "learn/learner.h"

namespace pgcore {
namespace {

constexpr size_t kMaxParts = 3;
constexpr size_t kLongStep = 2'000'000;

[[noreturn]] void diverged(const std::string& name, const char* symptom) {
  throw NumericalError("the update of the " + name + " diverged: " + symptom +
                       "; it was undone. Try a lower learning rate");
}

}  // namespace

void shuffle(std::span<std::uint32_t> slots, std::uint64_t seed, std::uint64_t pass) {
  Random random = Random::seeded(seed, Purpose::kShuffle, pass);
  for (auto left = static_cast<std::uint32_t>(slots.size()); left > 1; --left) {
    std::swap(slots[left - 1], slots[random.below(left)]);
  }
}

Learner::Part::Part(std::string label, const Buffer<float>& weights, size_t forward_cost, bool adam)
    : name(std::move(label)),
      parameters(weights.span()),
      gradient(weights.size(), 3 * forward_cost),
      optimizer(weights.size(), adam) {}

Learner::Learner(Estimator& source, bool adam)
    : estimator(source), policy_(source.policy), batch_(source.batch) {
  parts_.reserve(kMaxParts);
  parts_.emplace_back("policy", policy_.parameters, policy_.cost(), adam);
  for (const Critic* critic : {estimator.critic, estimator.q_critic}) {
    if (critic == nullptr) continue;
    parts_.emplace_back(critic->takes_actions ? "q_critic" : "critic", critic->parameters,
                        critic->network.cost() + 2, adam);
  }
}

void Learner::configure(const UpdateSettings& rule) {
  settings_ = rule;
  for (Part& part : parts_) part.epochs = &part == parts_.data() ? rule.epochs : rule.critic_epochs;
}

void Learner::list_state(StateList& state) {
  for (Part& part : parts_) part.optimizer.list_state(part.name + "_", state);
  state.add_scalar("passes", passes_);
}

PolicyLoss Learner::policy_loss(double minibatches) const {
  require(estimator.advantages.size() >= batch_.slots(), "the batch has not been estimated");
  return {.policy = policy_,
          .data = {batch_.observations(), batch_.actions().read_only(), estimator.advantages.data(),
                   settings_.clip > 0 ? batch_.log_probs.data() : nullptr},
          .scale = static_cast<float>(minibatches / estimator.divisor),
          .entropy_coef = settings_.entropy_coef,
          .clip = settings_.clip,
          .report_entropy = true};
}

UpdateReport Learner::update(double lr, double critic_lr) {
  const double steps = estimator.total_steps;
  if (steps == 0) return {};
  // Equal minibatches, counted over all processes, so that each takes the same number of steps.
  const auto size = static_cast<double>(settings_.minibatch_size);
  const double minibatches = size == 0 ? 1 : std::ceil(steps / size);
  const PolicyLoss loss = policy_loss(minibatches);
  const auto value_loss = [&](Critic* critic) {
    return ValueLoss{*critic, loss.data.obs.table, loss.data.actions, estimator.targets.data(),
                     static_cast<float>(minibatches / steps)};
  };
  std::array<std::optional<ValueLoss>, kMaxParts> value_losses;
  parts_[0].gradient.loss = std::cref(loss);
  size_t index = 1;
  for (Critic* critic : {estimator.critic, estimator.q_critic}) {
    if (critic == nullptr) continue;
    parts_[index].gradient.loss = std::cref(value_losses[index].emplace(value_loss(critic)));
    ++index;
  }
  for (Part& part : parts_) {
    part.rate = &part == parts_.data() ? lr : critic_lr;
    part.pass_sums = {};
    part.norm_sum = 0;
    part.optimizer.remember(part.parameters);
  }
  const double passes = passes_;
  try {
    run_passes(static_cast<size_t>(minibatches));
    require_working_policy();
  } catch (...) {
    for (Part& part : parts_) part.optimizer.undo(part.parameters);
    passes_ = passes;
    throw;
  }
  const auto& sums = parts_[0].pass_sums.values;
  std::array<double, 4> totals{
      sums[LossSums::kEntropy], sums[LossSums::kKl], sums[LossSums::kClipped],
      parts_.size() > 1 ? parts_[1].pass_sums.values[LossSums::kObjective] : 0};
  estimator.reduce(totals);
  return {.entropy = totals[0] / steps,
          .kl = totals[1] / steps,
          .clip_fraction = totals[2] / steps,
          .grad_norm = parts_[0].norm_sum / minibatches,
          .value_loss = totals[3] / steps};
}

// Weights can each be in range and still overflow together.
void Learner::require_working_policy() {
  const Samples few = batch_.samples().slice(0, std::min<size_t>(batch_.count, 2));
  PolicyTile& tile = policy_.load(0, batch_.observations(), few);
  policy_.network.infer(policy_.parameters.data(), tile.net);
  if (!policy_.distribution.finite(tile.head)) diverged("policy", "its output overflows");
}

void Learner::run_passes(size_t minibatches) {
  const size_t count = batch_.count;
  Samples samples = batch_.samples();
  if (minibatches > 1) order_.reserve(batch_.slots());
  for (size_t epoch = 0;; ++epoch) {
    std::array<Part*, kMaxParts> learning{};
    size_t size = 0;
    for (Part& part : parts_) {
      if (epoch >= part.epochs) continue;
      learning[size++] = &part;
      part.pass_sums = {};
      part.norm_sum = 0;
    }
    if (size == 0) return;
    if (minibatches > 1) {
      std::copy_n(batch_.samples().list, count, order_.data());
      shuffle(order_.span().first(count), settings_.seed, static_cast<std::uint64_t>(passes_));
      samples = {order_.data(), 0, count, false};
    }
    passes_ += 1;
    run_pass(std::span(learning).first(size), samples, minibatches);
  }
}

// Networks learn independently, so each can take a whole pass on one thread, with no hand-offs.
// That gives the same bits as sharing out every step, and is sooner done when steps are small.
void Learner::run_pass(std::span<Part* const> parts, Samples samples, size_t minibatches) {
  const auto pass = [&](Workers workers, std::span<Part* const> learning) {
    for (size_t i = 0; i < minibatches; ++i) {
      step(workers, learning,
           samples.slice(i * samples.count / minibatches, (i + 1) * samples.count / minibatches));
    }
  };
  size_t total = 0;
  size_t largest = 0;
  for (const Part* part : parts) {
    const size_t cost =
        samples.count / minibatches * part->gradient.sample_cost() + 2 * part->parameters.size();
    total += cost;
    largest = std::max(largest, cost);
  }
  ThreadPool& pool = policy_.pool;
  const size_t by_network = std::max(largest, total / pool.threads());
  const size_t by_step = total / pool.threads() + 3 * ThreadPool::kHandOffCost;
  // A long step is shared out anyway, so that a slower core can leave work to a faster one.
  if (by_network > by_step || largest > kLongStep || estimator.reduce.distributed()) {
    pass({pool}, parts);
    return;
  }
  pool.run(parts.size(), total * minibatches,
           [&](size_t index, size_t worker) { pass({pool, worker}, parts.subspan(index, 1)); });
}

void Learner::step(Workers workers, std::span<Part* const> parts, Samples samples) {
  std::array<Gradient*, kMaxParts> gradients{};
  size_t weights = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    gradients[i] = &parts[i]->gradient;
    gradients[i]->samples = samples;
    weights += parts[i]->parameters.size();
  }
  Gradient::accumulate(workers, estimator.reduce, std::span(gradients).first(parts.size()));
  for (Part* part : parts) {
    const double norm = part->gradient.norm();
    if (!std::isfinite(norm)) diverged(part->name, "its gradient is not finite");
    part->optimizer.begin_step(settings_.optimizer, part->rate, norm);
    part->pass_sums.add(part->gradient.sums);
    part->norm_sum += norm;
  }
  run_over_parts(
      workers, parts, 2 * weights, [](const Part& part) { return part.gradient.chunks(); },
      [](Part& part, size_t chunk, size_t) {
        const size_t begin = chunk * Gradient::kChunk;
        const size_t end = std::min(part.parameters.size(), begin + Gradient::kChunk);
        if (!part.optimizer.apply(part.gradient.values().data(), part.parameters.data(), begin,
                                  end)) {
          diverged(part.name, "a weight grew past 1e12");
        }
      });
  workers.pool.poll(workers.only.value_or(0), 2 * weights);
  if (parts[0] != parts_.data()) return;
  // Outside its range log_std has no gradient, and could never come back.
  for (float& log_std : policy_.parameters.span().subspan(policy_.network.size())) {
    log_std = std::clamp(log_std, Distribution::kMinLogStd, Distribution::kMaxLogStd);
  }
}

Gradient& Learner::over_batch(TileLoss loss) {
  Gradient& gradient = parts_[0].gradient;
  gradient.samples = batch_.samples();
  gradient.loss = std::move(loss);
  Gradient::accumulate({policy_.pool}, estimator.reduce, std::array{&gradient});
  estimator.reduce(gradient.sums.values);
  return gradient;
}

std::span<const float> Learner::gradient() {
  const PolicyLoss loss = policy_loss(1);
  const Gradient& result = over_batch(std::cref(loss));
  if (!std::isfinite(result.norm())) diverged("policy", "its gradient is not finite");
  entropy = result.sums.values[LossSums::kEntropy] / std::max(1.0, estimator.total_steps);
  return result.values();
}

std::span<const float> Learner::fisher_product(const float* direction) {
  const FisherProduct product{policy_, batch_.observations(), direction,
                              static_cast<float>(1 / std::max(1.0, estimator.total_steps))};
  return over_batch(std::cref(product)).values();
}

std::pair<double, double> Learner::try_step(const float* candidate) {
  const TrialStep trial{policy_, policy_loss(1).data, candidate, settings_.entropy_coef};
  const auto& sums = over_batch(std::cref(trial)).sums.values;
  return {sums[LossSums::kObjective] / estimator.divisor,
          sums[LossSums::kKl] / std::max(1.0, estimator.total_steps)};
}

}  // namespace pgcore
