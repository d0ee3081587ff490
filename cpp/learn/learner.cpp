#include "learn/learner.h"

#include "learn/losses/value.h"
#include "learn/trust_region.h"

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

Learner::Learner(Estimator& source, bool adam, std::uint64_t seed)
    : estimator(source), model_(source.model), batch_(source.batch), seed_(seed) {
  for (const char* name : {"policy", "critic", "q_critic"}) {
    if (const auto range = model_.graph.parameters_of(name)) {
      networks_.push_back({name, *range, Optimizer(model_.parameters_of(name), adam)});
    }
  }
  require(networks_.size() == 1 || networks_[1].name == "critic", "q needs v beside it");
}

void Learner::configure(const UpdateSettings& rule, const Loss& loss) {
  const std::span all(networks_);
  const Pass own = model_.pass(true, loss.uses.value ? "value" : "");
  policy_objective_.emplace(model_, own, std::vector{loss});
  settings_ = rule;
  for (Network& network : all) {
    network.epochs = &network == all.data() ? rule.epochs : rule.critic_epochs;
  }
  parts_.clear();
  const Loss of_values = value_loss(rule.value_coef);
  const bool shared = estimator.critic && estimator.critic->route.meets(model_.acting.route);
  if (loss.uses.value) {
    add_part(all.first(2), own, {loss}, shared);
  } else if (shared) {
    add_part(all.first(2), model_.pass(true, "value"), {loss, of_values}, true);
  } else {
    add_part(all.first(1), own, {loss});
    if (estimator.critic) add_part(all.subspan(1, 1), *estimator.critic, {of_values});
  }
  if (estimator.q_critic) add_part(all.last(1), *estimator.q_critic, {of_values});
}

void Learner::add_part(std::span<Network> networks, const Pass& pass, std::vector<Loss> losses,
                       bool shares_layers) {
  const size_t first = networks.front().range.begin;
  std::vector<Range> ranges;
  for (const Network& network : networks) {
    ranges.push_back({network.range.begin - first, network.range.end - first});
  }
  Objective objective(model_, pass, std::move(losses), first);
  const size_t cost = objective.sample_cost();
  parts_.push_back({networks, shares_layers, std::move(objective), Gradient(ranges, cost)});
}

void Learner::list_state(StateList& state) {
  for (Network& network : networks_) network.optimizer.list_state(network.name + "_", state);
  state.add_scalar("passes", passes_);
}

SampleColumns Learner::columns() const {
  return {estimator.inputs(), estimator.advantages.data(), batch_.log_probs.data(),
          estimator.targets.data()};
}

// The policy's objective may be a mean over episodes. A critic's is over steps, unless the two are
// one sum for the layers that they share.
void Learner::aim(Objective& objective, double minibatches, bool shares_layers) const {
  objective.data = columns();
  objective.reports_entropy = true;
  objective.policy_scale = static_cast<float>(minibatches / estimator.divisor);
  const double steps = std::max(1.0, estimator.total_steps);
  objective.value_scale =
      shares_layers ? objective.policy_scale : static_cast<float>(minibatches / steps);
}

UpdateReport Learner::update(double lr, double critic_lr) {
  const double steps = estimator.total_steps;
  if (steps == 0) return {};
  // Equal minibatches, counted over all processes, so that each takes the same number of steps.
  const auto size = static_cast<double>(settings_.minibatch_size);
  const double minibatches = size == 0 ? 1 : std::ceil(steps / size);
  for (Part& part : parts_) {
    aim(part.objective, minibatches, part.shares_layers);
    part.gradient.add = std::cref(part.objective);
    part.pass_sums = {};
  }
  for (Network& network : networks_) {
    network.rate = &network == networks_.data() ? lr : critic_lr;
    network.norm_sum = 0;
    network.optimizer.remember();
  }
  const double passes = passes_;
  try {
    run_passes(static_cast<size_t>(minibatches));
    require_working_policy();
  } catch (...) {
    for (Network& network : networks_) network.optimizer.undo();
    passes_ = passes;
    throw;
  }
  LossSums totals = parts_.at(0).pass_sums;
  if (parts_[0].networks.size() == 1 && parts_.size() > 1) totals.add(parts_[1].pass_sums);
  model_.context.reduce(totals.values);
  const auto mean = [&](LossSums::Kind kind) { return totals.values[kind] / steps; };
  return {.objective = mean(LossSums::kObjective),
          .entropy = mean(LossSums::kEntropy),
          .kl = mean(LossSums::kKl),
          .clip_fraction = mean(LossSums::kClipped),
          .grad_norm = networks_[0].norm_sum / minibatches,
          .value_loss = mean(LossSums::kSquaredError)};
}

// Weights can each be in range and still overflow together.
void Learner::require_working_policy() {
  const Samples few = batch_.samples().slice(0, std::min<size_t>(batch_.count, 2));
  try {
    model_.infer(model_.parameters.data(), 0, {batch_.observations()}, few);
  } catch (const NumericalError&) {
    diverged("policy", "its output overflows");
  }
}

void Learner::run_passes(size_t minibatches) {
  const size_t count = batch_.count;
  Samples samples = batch_.samples();
  if (minibatches > 1) order_.reserve(batch_.slots());
  for (size_t epoch = 0;; ++epoch) {
    std::array<Part*, kMaxParts> learning{};
    size_t size = 0;
    for (Part& part : parts_) {
      bool learns = false;
      for (Network& network : part.networks) {
        if (epoch >= network.epochs) continue;
        learns = true;
        network.norm_sum = 0;
      }
      if (!learns) continue;
      learning[size++] = &part;
      part.pass_sums = {};
    }
    if (size == 0) return;
    if (minibatches > 1) {
      std::copy_n(batch_.samples().list, count, order_.data());
      shuffle(order_.span().first(count), seed_, static_cast<std::uint64_t>(passes_));
      samples = {order_.data(), 0, count, false};
    }
    passes_ += 1;
    run_pass(std::span(learning).first(size), samples, minibatches, epoch);
  }
}

// Parts learn independently, so each can take a whole pass on one thread, with no hand-offs.
// That gives the same bits as sharing out every step, and is sooner done when steps are small.
void Learner::run_pass(Parts parts, Samples samples, size_t minibatches, size_t epoch) {
  const auto pass = [&](Workers workers, Parts learning) {
    for (size_t i = 0; i < minibatches; ++i) {
      const size_t begin = i * samples.count / minibatches;
      step(workers, learning, samples.slice(begin, (i + 1) * samples.count / minibatches), epoch);
    }
  };
  size_t total = 0;
  size_t largest = 0;
  for (const Part* part : parts) {
    const size_t cost =
        samples.count / minibatches * part->gradient.sample_cost() + 2 * part->gradient.size();
    total += cost;
    largest = std::max(largest, cost);
  }
  ThreadPool& pool = model_.context.pool;
  const size_t by_part = std::max(largest, total / pool.threads());
  const size_t by_step = total / pool.threads() + 3 * ThreadPool::kHandOffCost;
  // A long step is shared out anyway, so that a slower core can leave work to a faster one.
  if (by_part > by_step || largest > kLongStep || parts.size() == 1 ||
      model_.context.reduce.distributed()) {
    pass({pool}, parts);
    return;
  }
  pool.run(parts.size(), total * minibatches,
           [&](size_t index, size_t worker) { pass({pool, worker}, parts.subspan(index, 1)); });
}

// Networks that share layers are clipped as one.
void Learner::begin_step(Part& part, size_t epoch) const {
  for (size_t i = 0; i < part.networks.size(); ++i) {
    Network& network = part.networks[i];
    if (epoch >= network.epochs) continue;
    const double norm = part.shares_layers ? part.gradient.norm() : part.gradient.norm(i);
    if (!std::isfinite(norm)) diverged(network.name, "its gradient is not finite");
    const double limit = settings_.max_grad_norm;
    network.optimizer.begin_step(network.rate, limit > 0 && norm > limit ? limit / norm : 1,
                                 settings_.adam_epsilon);
    network.norm_sum += norm;
  }
  part.pass_sums.add(part.gradient.sums);
}

void Learner::step(Workers workers, Parts parts, Samples samples, size_t epoch) {
  std::array<Gradient*, kMaxParts> gradients{};
  size_t weights = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    gradients[i] = &parts[i]->gradient;
    gradients[i]->samples = samples;
    weights += gradients[i]->size();
  }
  Gradient::accumulate(workers, model_.context.reduce, std::span(gradients).first(parts.size()));
  for (Part* part : parts) begin_step(*part, epoch);
  run_over_parts(
      workers, parts, 2 * weights, [](const Part& part) { return part.gradient.chunks().size(); },
      [=](Part& part, size_t index, size_t) {
        const Gradient::Chunk& chunk = part.gradient.chunks()[index];
        const Network& network = part.networks[chunk.range];
        if (epoch < network.epochs &&
            !network.optimizer.apply(part.gradient.values(chunk.range).data(), chunk.begin,
                                     chunk.end)) {
          diverged(network.name, "a weight grew past 1e12");
        }
      });
  workers.pool.poll(workers.only.value_or(0), 2 * weights);
  if (parts[0] == parts_.data()) model_.keep_log_std_in_range();
}

Gradient& Learner::over_batch(TileGradient add) {
  Gradient& gradient = parts_.at(0).gradient;
  gradient.samples = batch_.samples();
  gradient.add = std::move(add);
  Gradient::accumulate({model_.context.pool}, model_.context.reduce, std::array{&gradient});
  model_.context.reduce(gradient.sums.values);
  return gradient;
}

std::span<const float> Learner::gradient() {
  if (!policy_objective_) throw std::invalid_argument("the learner has not been configured");
  aim(*policy_objective_, 1, parts_.at(0).shares_layers);
  const Gradient& result = over_batch(std::cref(*policy_objective_));
  if (!std::isfinite(result.norm())) diverged("policy", "its gradient is not finite");
  entropy = result.sums.values[LossSums::kEntropy] / std::max(1.0, estimator.total_steps);
  return result.values(0);
}

std::span<const float> Learner::fisher_product(const float* direction) {
  const FisherProduct product{model_, batch_.observations(), direction,
                              static_cast<float>(1 / std::max(1.0, estimator.total_steps))};
  return over_batch(std::cref(product)).values(0);
}

std::pair<double, double> Learner::try_step(const float* candidate, float entropy_coef) {
  const TrialStep trial{model_, columns(), candidate, entropy_coef};
  const auto& sums = over_batch(std::cref(trial)).sums.values;
  return {sums[LossSums::kObjective] / estimator.divisor,
          sums[LossSums::kKl] / std::max(1.0, estimator.total_steps)};
}

}  // namespace pgcore
