// The one rollout: for training, for evaluation and for populations.
#pragma once

#include <optional>

#include "model/model.h"
#include "rollout/batch.h"

namespace pgcore {

// Either a window of `steps`, or whole episodes. Each environment has its own share of `episodes`,
// fixed in advance, so that those that finish first cannot fill the sample.
struct Plan {
  size_t steps = 0;
  size_t episodes = 0;  // in all, or for each block
  bool per_block = false;
  size_t min_steps = 0;  // for each environment
  std::int32_t time_limit = 0;
  bool deterministic = false;
  float noise_correlation = 0;  // of Gaussian noise, from one step to the next
  double discount = 1;          // for the reported returns
  bool keep_steps = true;       // false leaves nothing in the batch
  bool keep_log_probs = true;
  std::int32_t keep_final = kDone;  // an ending with no other flag keeps its observation
  bool keep_episodes = false;
};

struct Episode {
  size_t env;
  double total;
  std::int32_t length;
};

struct Tally {
  size_t steps = 0;
  size_t episodes = 0;
  size_t terminations = 0;
  double return_sum = 0;  // added up by environment, and then over those in order
  double length_sum = 0;
  std::int32_t longest = 0;

  void add(const Tally& other) {
    steps += other.steps;
    episodes += other.episodes;
    terminations += other.terminations;
    length_sum += other.length_sum;
    longest = std::max(longest, other.longest);
  }
};

// Block b acts with the parameters at first + b * stride. Blocks from `count` on sit out.
struct Population {
  const float* first;
  size_t stride;
  size_t count;
};

class Collector {
 public:
  explicit Collector(Env& source);

  // Seeds the environments and the action noise, and starts new episodes at the next rollout.
  void seed(std::uint64_t seed, std::uint64_t first_index);
  Tally collect(Model& model, const Plan& plan);
  Tally collect(Model& model, const Plan& plan, Population population);
  // With Plan::keep_episodes, those of the last rollout: by environment, then by time.
  [[nodiscard]] std::vector<Episode> episodes() const;
  // Of the last rollout, even one that failed.
  [[nodiscard]] Tally tally() const;
  [[nodiscard]] double return_sum(size_t index) const { return return_sums_.at(index); }
  // Whether a rollout by that plan begins with new episodes in every environment.
  [[nodiscard]] bool restarts(const Plan& plan) const;
  void list_state(StateList& state);

  Env& env;
  Batch batch;

 private:
  struct alignas(256) Progress {
    Tally tally;
    size_t row = 0;      // in the batch
    size_t elapsed = 0;  // steps of this rollout
    size_t place = 0;    // of its first transition in the list of all
    size_t live = 0;     // lanes that have more to do
    size_t listed = 0;   // lanes in `live_lanes_`
    std::vector<Episode> episodes;
  };

  void run(Model& model, const Plan& plan, Population population);
  void begin(const Plan& plan, size_t block, bool restart, size_t worker);
  void advance(Model& model, const float* weights, const Plan& plan, size_t block, size_t worker);
  void draw_noise(const Model& model, const Plan& plan, size_t block);
  void choose(Model& model, const float* weights, const Plan& plan, size_t block, Samples lanes,
              size_t worker);
  void account(const Plan& plan, size_t block, size_t slot);
  void end_episode(const Plan& plan, size_t block, size_t lane, std::int32_t flags);
  [[nodiscard]] Table final_obs(size_t block) const;
  void keep_final(size_t block, size_t lane, size_t slot);
  Samples acting_lanes(size_t block);
  Tally finish(ThreadPool& pool, const Plan& plan);

  // Where the environments are stepped in smaller blocks than the batch has, they write here.
  std::optional<Batch> staged_;
  Batch& written_;

  // What carries over from one rollout to the next.
  Streams streams_;
  LaneArray<float> noise_;
  LaneArray<std::int32_t> age_;
  LaneArray<double> total_;
  std::int32_t must_restart_ = 1;

  LaneArray<double> return_sums_;
  LaneArray<double> weight_;  // discount^age, in whole episodes
  LaneArray<float> fresh_noise_;
  LaneArray<float> applied_;  // the clipped actions
  Buffer<float> final_obs_;   // of the latest step
  LaneArray<std::int32_t> active_;
  LaneArray<std::uint32_t> live_lanes_;
  LaneArray<std::int64_t> episodes_left_;
  LaneArray<std::int64_t> steps_left_;
  std::vector<Progress> progress_;
  size_t last_rows_ = 100;  // how long whole episodes took last time, to judge their cost
};

}  // namespace pgcore
