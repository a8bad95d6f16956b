// The loop behind `fit`, and its choice at each step between running and replaying.
//
// A *real* step calls the model, under `compile`. A *replayed* step launches the recording of an
// earlier real step again (compile/replay.hpp). With one batch size, the steps go like this:
//
//   step   0  1  2  3  4  5  6  7  8  9 ... last
//          R  R  R  .  R  .  .  .  R  .     R        R is real, and . is replayed
//
// Step 0 creates the optimizer's state, so it differs from the other steps. Step 1 is recorded.
// Step 2 checks that the recording, rebound to step 2's batch, is exactly what a real step does,
// and only then is the recording trusted. That check is repeated at each power of two. The last
// step is real, so that the parameters are left with its gradients.
//
// A short last batch has other shapes, so it gets a separate recording.
#include <bit>
#include <map>
#include <wick/fit.hpp>
#include <wick/lbfgs.hpp>
#include <wick/progress.hpp>

#include "own_types.hpp"
#include "recorded_update.hpp"
#include "replay.hpp"
#include "rows.hpp"
#include "same_gradients.hpp"
#include "walk.hpp"

namespace wick::detail {

namespace {

using compiler::Recording;
using compiler::Replay;

// Whether a backward pass from `loss` runs only Wick's code. A hook is user code. The backward
// function of a node from before this step, such as one that computed a weight, may be too.
bool has_own_tape(const Tensor& loss, uint64_t first_sequence) {
  return std::ranges::all_of(nodes_behind({loss}), [&](const Node* node) {
    return node->hooks.empty() && (node->is_leaf() || node->sequence > first_sequence);
  });
}

// What differs between two steps on batches of one size, apart from the optimizer's scalars.
struct StepInputs {
  const std::shared_ptr<Storage>& order;  // the row indices of this epoch, in order
  int64_t order_offset;                   // in bytes, of this batch's indices
  const std::shared_ptr<Storage>& losses;
  int64_t loss_offset;
  RandomState generator;  // before the step
};

class RecordedStep {
 public:
  RecordedStep(Replay replay, RecordedUpdate update, const StepInputs& inputs)
      : replay_(std::move(replay)),
        update_(std::move(update)),
        order_slot_(replay_.slot_of(*inputs.order)),
        loss_slot_(replay_.slot_of(*inputs.losses)),
        generator_offset_(inputs.generator.offset),
        drawn_(get_rng_state().offset - generator_offset_) {}

  void replay(const StepInputs& inputs, QueuePool& pool) {
    update_.repeat();
    move_to(inputs, update_.scalars());
    set_rng_state({inputs.generator.seed, inputs.generator.offset + drawn_});
    replay_.launch(pool);
  }

  // Whether a replay would have done exactly what the real step `later` did.
  bool predicts(const RecordedStep& later, const StepInputs& inputs) {
    if (drawn_ != later.drawn_ || update_.scalars().size() != later.update_.scalars().size()) {
      return false;
    }
    move_to(inputs, later.update_.scalars());
    return replay_.is_same_as(later.replay_);
  }

  void release_results() { replay_.release_results(); }

  bool is_first = true;     // it is the first recording for its batch size
  bool is_trusted = false;  // it matched the previous recording

 private:
  void move_to(const StepInputs& inputs, std::span<const Scalar> scalars) {
    replay_.move(order_slot_, inputs.order, inputs.order_offset);
    replay_.move(loss_slot_, inputs.losses, inputs.loss_offset);
    replay_.advance_draws(inputs.generator.seed, inputs.generator.offset - generator_offset_);
    generator_offset_ = inputs.generator.offset;
    replay_.set_last_scalars(scalars);  // the optimizer's instructions come last
  }

  Replay replay_;
  RecordedUpdate update_;
  size_t order_slot_;
  size_t loss_slot_;
  uint64_t generator_offset_;  // the offset at which the recording's random draws start
  uint64_t drawn_;             // how far one step advances the generator
};

class ReplayingTrainer final : public Trainer {
 public:
  ReplayingTrainer(Objective objective, optim::Optimizer& optimizer, int64_t steps,
                   const FitOptions& options)
      : objective_(std::move(objective)),
        optimizer_(optimizer),
        options_(options),
        parameters_(optimizer.parameters()),
        steps_(steps),
        bar_(steps, {.quiet = options.quiet}) {
    const bool is_own = objective_.net != nullptr && is_own_loss(objective_.loss_type) &&
                        std::ranges::all_of(objective_.net->modules(), is_own_module) &&
                        (options.schedule == nullptr || is_own_schedule(*options.schedule));
    // Replay is off under a trace or the anomaly mode, which must see every op; under an enclosing
    // `compile`, which has its own queue; and in a data-parallel job, whose ranks compare steps.
    const bool is_watched = modes.trace != nullptr || modes.anomaly || modes.queue != nullptr ||
                            optim::SameGradientsGuard::current() != nullptr;
    may_replay_ = (is_own || options.pure) && !is_watched && RecordedUpdate::supports(optimizer);
  }

  void step(const Tensor& x, const Tensor& y) override {
    Queueing queueing(*pool_);
    if (auto* lbfgs = dynamic_cast<optim::LBFGS*>(&optimizer_)) {
      keep(lbfgs->step([&] { return find_gradients(x, y); }));
    } else {
      keep(find_gradients(x, y));
      optimizer_.step();
    }
    queueing.finish();
    end_step();
  }

  void pass(const Tensor& x, const Tensor& y, data::detail::RowBatches::Iterator& at) override {
    for (int64_t left = at.left(); left > 0; --left, ++at) {
      const auto [from, to] = at.take();
      if (may_replay_ && done_ > 0 && from < to) {
        replay_or_record(x, y, at.order, from, to - from);
        end_step();
      } else {
        const Tensor rows = at.order.narrow(0, from, to - from);
        step(take_rows(x, rows), take_rows(y, rows));
      }
    }
  }

  Tensor finish() override {
    if (done_ == 0) return no_losses(0);
    Tensor losses = losses_.narrow(0, 0, done_).select(1, 0).clone();
    synchronize(losses.device());  // a GPU or a server reports a bad label here at the latest
    return losses;
  }

 private:
  // Returns the loss.
  Tensor find_gradients(const Tensor& x, const Tensor& y) {
    const bool checks_tape = done_ == 0 && may_replay_ && !options_.pure;
    const uint64_t first_sequence = checks_tape ? Node("", {}, x.dtype(), {}).sequence : 0;
    optimizer_.zero_grad();
    const Tensor loss = objective_.loss(x, y);
    if (checks_tape) may_replay_ = has_own_tape(loss, first_sequence);
    loss.backward();
    if (options_.max_grad_norm) optim::clip_grad_norm_(parameters_, *options_.max_grad_norm);
    return loss.detach();
  }

  // Stores this step's loss. The losses are Recording::kOriginStep bytes apart, so that all have
  // the same alignment, and one plan can write to any of them.
  void keep(const Tensor& loss) {
    if (!losses_.defined()) {
      losses_ = empty({steps_, Recording::kOriginStep / size_of(loss.dtype())}, options_of(loss));
    }
    if (done_ == steps_) fail<ValueError>("fit: there are more batches than their size() says.");
    const View& all = view_of(losses_);
    make_tensor(all.with({{}, {}, done_ * all.layout.strides[0]})).copy_(loss.view({}));
  }

  void replay_or_record(const Tensor& x, const Tensor& y, const Tensor& order, int64_t from,
                        int64_t rows) {
    const StepInputs inputs{
        view_of(order).storage, (layout_of(order).offset + from) * size_of(order.dtype()),
        view_of(losses_).storage, done_ * Recording::kOriginStep, get_rng_state()};
    // With an odd batch size, every second batch has another alignment, and so another plan.
    std::optional<RecordedStep>& recorded =
        recorded_[{rows, inputs.order_offset % Recording::kOriginStep}];
    const bool is_replayed = recorded && recorded->is_trusted && done_ + 1 < steps_ &&
                             !std::has_single_bit(static_cast<uint64_t>(done_));
    // Each recording has separate gradients, but only the latest recording's need to hold memory.
    if (latest_ != &recorded || !is_replayed) {
      optimizer_.zero_grad();
      if (latest_ != nullptr && *latest_) (*latest_)->release_results();
      latest_ = &recorded;
    }
    if (is_replayed) return recorded->replay(inputs, *pool_);

    std::optional<RecordedStep> real = record(x, y, order.narrow(0, from, rows), inputs);
    // The first call with a shape may fill a cache, so only a second difference is an error.
    const bool repeats = recorded && real && recorded->predicts(*real, inputs);
    if (recorded && !repeats && !recorded->is_first && options_.pure) {
      fail<ValueError>(
          "fit: the step after {} others did not repeat an earlier one, so the model, the loss or "
          "a "
          "hook is not pure: it keeps state, or its ops or numbers change from call to call. Any "
          "step that was replayed has missed that change. Leave out {{.pure = true}}.",
          done_);
    }
    if (real) {
      real->is_first = !recorded;
      real->is_trusted = repeats;
    }
    recorded = std::move(real);
  }

  // Takes one real step.
  std::optional<RecordedStep> record(const Tensor& x, const Tensor& y, const Tensor& rows,
                                     const StepInputs& inputs) {
    std::optional<RecordedUpdate> update;
    std::vector<const Storage*> steady = {view_of(x).storage.get(), view_of(y).storage.get()};
    for (const Tensor& parameter : parameters_) steady.push_back(view_of(parameter).storage.get());
    std::optional<Recording> recording = compiler::run_and_record(*pool_, steady, [&] {
      keep(find_gradients(take_rows(x, rows), take_rows(y, rows)));
      update.emplace(optimizer_);
    });
    if (!recording || !recording->holds(*inputs.order)) return std::nullopt;
    std::optional<Replay> replay = Replay::of(std::move(*recording));
    if (!replay || !update) return std::nullopt;
    return RecordedStep(std::move(*replay), std::move(*update), inputs);
  }

  void end_step() {
    if (options_.schedule != nullptr) options_.schedule->step();
    if (!bar_.is_due(++done_)) return;
    bar_.show("loss", losses_[done_ - 1][0]);
    bar_.update(done_);
  }

  Objective objective_;
  optim::Optimizer& optimizer_;
  FitOptions options_;
  std::vector<Parameter> parameters_;
  int64_t steps_;
  int64_t done_ = 0;
  data::ProgressBar bar_;
  Tensor losses_;  // [steps, padded row], with each loss in column 0
  bool may_replay_;
  std::shared_ptr<QueuePool> pool_ = make_queue_pool();
  std::map<std::pair<int64_t, int64_t>, std::optional<RecordedStep>> recorded_;
  std::optional<RecordedStep>* latest_ = nullptr;
};

}  // namespace

std::unique_ptr<Trainer> make_trainer(Objective objective, optim::Optimizer& optimizer,
                                      int64_t steps_in_first_pass, int64_t steps_in_pass,
                                      const FitOptions& options) {
  if (steps_in_pass > kMaxElements / options.epochs) {
    fail<ValueError>("fit: {} epochs of {} steps are too many.", options.epochs, steps_in_pass);
  }
  const int64_t steps = steps_in_first_pass + (options.epochs - 1) * steps_in_pass;
  return std::make_unique<ReplayingTrainer>(std::move(objective), optimizer, steps, options);
}

Tensor no_losses(int64_t epochs) {
  if (epochs < 0) fail<ValueError>("fit: there cannot be {} epochs.", epochs);
  return empty({0});
}

}  // namespace wick::detail
