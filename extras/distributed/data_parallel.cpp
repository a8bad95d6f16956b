// Averaging gradients across the ranks.
//
// Rank r has n_r of the batch's n rows, and the gradient g_r of its mean loss over them. The
// gradient of the mean over the whole batch is
//
//   g = sum over r of (n_r / n) g_r
//
// which is the plain mean of the g_r only if the shares are equal, and the last batch's seldom are.
// So a step first sums the n_r, and in the same message finds which parameters have a gradient on
// any rank. Those gradients are weighted as they are packed into a few flat buckets, since every
// message has a fixed cost. Nothing is unpacked: each gradient becomes a view of its bucket.
#include <algorithm>
#include <unordered_map>
#include <wick/data_parallel.hpp>

#include "group.hpp"
#include "job.hpp"
#include "pointwise.hpp"
#include "random.hpp"
#include "same_gradients.hpp"

namespace wick::distributed {
namespace {

constexpr int64_t kBucketBytes = 32 << 20;

// Several tensors that are sent as one flat tensor. Each member has a slice of it, in its shape.
struct Bucket {
  DType dtype;
  Device device;
  int64_t numel = 0;
  std::vector<Tensor> members{};
  Tensor flat{};
  std::vector<Tensor> slices{};
};

std::vector<Bucket> make_buckets(const std::vector<Tensor>& tensors, DType (*sent_as)(DType)) {
  std::vector<Bucket> buckets;
  for (const Tensor& x : tensors) {
    const DType dtype = sent_as(x.dtype());
    auto bucket = std::ranges::find_if(buckets, [&](const Bucket& b) {
      return b.dtype == dtype && b.device == x.device() &&
             (b.numel + x.numel()) * size_of(dtype) <= kBucketBytes;
    });
    if (bucket == buckets.end()) bucket = buckets.insert(bucket, {dtype, x.device()});
    bucket->members.push_back(x);
    bucket->numel += x.numel();
  }
  for (Bucket& bucket : buckets) {
    bucket.flat = make_tensor({bucket.numel}, bucket.dtype, bucket.device);
    int64_t start = 0;
    for (const Tensor& x : bucket.members) {
      bucket.slices.push_back(bucket.flat.narrow(0, start, x.numel()).view(x.shape()).detach());
      start += x.numel();
    }
  }
  return buckets;
}

// Each parameter's gradient becomes the sum over the ranks of weight * gradient.
void sum_gradients(const std::vector<Tensor>& parameters, Scalar weight) {
  const std::vector<Bucket> buckets = make_buckets(parameters, compute_type);
  for (const Bucket& bucket : buckets) {
    for (size_t i = 0; i < bucket.members.size(); ++i) {
      // Releasing the old gradient now lets `compile` treat it as a temporary.
      const Tensor gradient = std::exchange(bucket.members[i].impl().grad, Tensor());
      if (gradient.defined()) {
        map_into(Program::cached<2>(std::multiplies()), bucket.dtype,
                 std::array{argument(bucket.slices[i])},
                 std::array{argument(gradient), argument(weight)});
      } else {
        bucket.slices[i].zero_();
      }
    }
  }
  for (const Bucket& bucket : buckets) sum_as("the gradients", bucket.flat);
  for (const Bucket& bucket : buckets) {
    for (size_t i = 0; i < bucket.members.size(); ++i) {
      bucket.members[i].impl().grad = bucket.slices[i].to(bucket.members[i].dtype());
      optim::mark_averaged(bucket.members[i].grad());
    }
  }
}

void broadcast_buffers(const nn::ModuleBase& model) {
  std::vector<Tensor> buffers;
  for (const auto& [name, buffer] : model.named_buffers()) buffers.push_back(buffer);
  for (const Bucket& bucket : make_buckets(buffers, [](DType dtype) { return dtype; })) {
    const size_t count = bucket.members.size();
    for (size_t i = 0; i < count; ++i) bucket.slices[i].copy_(bucket.members[i]);
    broadcast_as("the buffers", bucket.flat, 0);
    for (size_t i = 0; i < count; ++i) bucket.members[i].copy_(bucket.slices[i]);
  }
}

// Equal gradients keep the weights equal only if the ranks also agree on the learning rates and on
// which parameters are frozen.
std::string describe_step(const optim::Optimizer& optimizer) {
  std::string text = "a step with lr";
  for (size_t g = 0; g < optimizer.group_count(); ++g) text += fmt::format(" {}", optimizer.lr(g));
  for (const Parameter& parameter : optimizer.parameters()) {
    if (!parameter.requires_grad()) text += fmt::format(", '{}' frozen", parameter.name);
  }
  return text;
}

// Tensors are broadcast one at a time and by name, so that if a rank has a different model, the
// error names the first tensor that differs.
void copy_from_rank_zero(const std::string& name, const Tensor& x) {
  broadcast_as(fmt::format("the starting value for '{}'", name), x, 0);
}

// The optimizer's parameters, and the model's other parameters too: gradient clipping may include
// those in its norm, which must be the same on every rank.
std::vector<Parameter> parameters_of(const nn::ModuleBase& model,
                                     const optim::Optimizer& optimizer) {
  std::vector<Parameter> parameters = optimizer.parameters();
  for (const Parameter& other : model.parameters()) {
    const auto is_it = [&](const Parameter& p) { return p.is_same(other); };
    if (std::ranges::none_of(parameters, is_it)) parameters.push_back(other);
  }
  return parameters;
}

// The ranks compare a hash of the gradient's values, by putting it in an agreement check.
void require_same_gradient(const Parameter& parameter) {
  const std::vector<double> values = parameter.grad().detach().to_vector<double>();
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(double));
  try {
    agree_on(fmt::format("a step of '{}' by a gradient with the hash {:x}", parameter.name,
                         std::hash<std::string_view>()(bytes)));
  } catch (const DistributedError& error) {
    fail<DistributedError>(
        "the gradient of '{}' is not the same on every rank, so the ranks would drift apart. Call "
        "the DataParallel's step(rows), or its average_gradients(rows) after the last change that "
        "differs between ranks. A tensor that is in neither its model nor its optimizer needs a "
        "DataParallel of its own. In detail, {}",
        parameter.name, error.what());
  }
}

void require_same_step(const std::string& step) try {
  agree_on(step);
} catch (const DistributedError& error) {
  fail<DistributedError>(
      "the ranks would drift apart: after averaging, all must keep the same gradients, clip them "
      "alike, and step at the same rates. In detail, {}",
      error.what());
}

constexpr optim::SameGradientsGuard::Checks kChecks{require_same_gradient, require_same_step};

}  // namespace

// The state that copies of a DataParallel share: the parameters that are kept equal on all ranks,
// and two guards that stay in force as long as any copy lives.
class DataParallel::Replicas {
 public:
  // Starts tracking these parameters. Any that are new take rank 0's values.
  void include(const std::vector<Parameter>& parameters) {
    if (world_size() == 1) return;  // a single rank cannot diverge from another
    for (const Parameter& parameter : parameters) {
      if (parameters_.contains(&parameter.impl())) continue;
      copy_from_rank_zero(parameter.name, parameter);
      parameters_.emplace(&parameter.impl(), parameter);
    }
  }

 private:
  std::unordered_map<TensorImpl*, Tensor> parameters_;
  SeedStreamGuard seed_stream_{rank()};
  optim::SameGradientsGuard same_gradients_{world_size() > 1 ? &kChecks : nullptr};
};

data::BatchOptions share(data::BatchOptions options) {
  options.rank = rank();
  options.world_size = world_size();
  return options;
}

DataParallel::DataParallel(const nn::ModuleBase& model, optim::Optimizer& optimizer,
                           const DataParallelOptions& options)
    : model_(model),
      optimizer_(&optimizer),
      options_(options),
      replicas_(std::make_shared<Replicas>()) {
  const Op op("DataParallel");
  const NoGradGuard no_grad;
  for (const auto& [name, buffer] : model.named_buffers()) copy_from_rank_zero(name, buffer);
  replicas_->include(parameters_of(model, optimizer));
  data::Job::current().separate_generators("DataParallel");
}

void DataParallel::step(int64_t rows) const {
  average_gradients(rows);
  optimizer_->step();
}

void DataParallel::average_gradients(int64_t rows) const {
  const Op op("average_gradients");
  const NoGradGuard no_grad;
  if (rows < 0) fail<ValueError>("a share cannot have {} rows.", rows);
  if (rows == 0) {  // a mean over no rows is NaN, and 0 * NaN would spread it to all ranks
    zero_grad();
    model_.zero_grad();
  }
  if (!is_connected()) return;

  const std::vector<Parameter> parameters = parameters_of(model_, *optimizer_);
  std::vector<int64_t> counts;
  counts.reserve(parameters.size() + 1);
  for (const Parameter& p : parameters) counts.push_back(p.requires_grad() && p.grad().defined());
  counts.push_back(rows);
  sum_on_host(describe_step(*optimizer_), counts);
  replicas_->include(parameters);  // a group or a layer may have been added since the last step

  std::vector<Tensor> used;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (counts[i] > 0) used.push_back(parameters[i]);
  }
  const auto all_rows = static_cast<double>(std::max<int64_t>(counts.back(), 1));
  sum_gradients(used, static_cast<double>(rows) / all_rows);
  if (options_.broadcast_buffers) broadcast_buffers(model_);
}

}  // namespace wick::distributed
