// Prefetching: reading batches ahead on other threads, without making results depend on timing.
//
// The order of a pass is known when it starts, so each thread claims the next unread batch. The
// threads stay at most two batches each ahead of the training loop, which bounds the memory.
//
// The catch is random augmentation. If each thread simply kept drawing from its generator, a
// sample's random numbers would depend on which thread read it and on what that thread had read
// before, so a resumed run would differ from an uninterrupted one. Instead, each sample gets its
// own seed, derived from the sample's row and from the generator state that shuffled the pass. A
// checkpoint already holds that state.
#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <wick/lazy_dataset.hpp>
#include <wick/modes.hpp>

#include "check.hpp"
#include "philox.hpp"
#include "system/system.hpp"

namespace wick::data::detail {

struct Reader {
  std::function<Sample(int64_t)> read;
  int threads = 1;
  // Serializes calls when `threads` is 1. Each pass has its own thread, so a test pass inside a
  // training pass would otherwise call the reader from two threads at once.
  std::mutex one_at_a_time;
};

namespace {

constexpr int kMostThreads = 256;
constexpr int64_t kBatchesAhead = 2;  // for each thread

// Call this in a catch block. It wraps the current exception in a SampleError.
[[noreturn]] void rethrow_for_sample(int64_t index) {
  std::string cause = "its reader threw something that is not a std::exception.";
  try {
    throw;
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {
  }
  std::throw_with_nested(SampleError(fmt::format("sample {}: {}", index, cause), index));
}

// Copies a sample into row `slot` of the batch. Slot 0 also allocates the batch, with `rows` rows.
void copy_into_batch(const Sample& sample, Sample& batch, int64_t slot, int64_t rows) {
  for (size_t k = 0; k < sample.size(); ++k) {
    const Tensor& part = sample[k];
    if (slot == 0) {
      Dims shape = part.unsqueeze(0).shape();
      shape[0] = rows;
      batch.push_back(empty(shape, {part.dtype(), part.device()}));
    }
    if (rows == 0) continue;
    const Tensor target = batch[k][slot];
    if (part.shape() != target.shape() || part.dtype() != target.dtype()) {
      fail<ShapeError>(
          "its tensor {} is {} {}, but the samples before it in the batch have {} {}. Resize, crop "
          "or pad them alike.",
          k, part.dtype(), part.shape(), target.dtype(), target.shape());
    }
    target.copy_(part);
  }
}

}  // namespace

class Prefetcher {
 public:
  Prefetcher(const Samples& samples, const RowBatches::Iterator& first)
      : reader_(samples.reader),
        indices_(samples.indices.to_vector<int64_t>()),
        order_(first.order.to_vector<int64_t>()),
        batches_(*first.batches),
        // Inverting the seed's bits selects a different random sequence from the shuffle's.
        seed_(philox::block(~first.shuffled_with.seed, first.shuffled_with.offset).wide(0)),
        first_row_(first.row),
        count_(first.left()) {
    // A new thread's seed depends on how many threads were seeded before it (random.hpp). Waiting
    // until each is seeded keeps it from racing with the threads that the program starts next.
    for (int64_t i = 0; i < std::min<int64_t>(reader_->threads, count_); ++i) {
      const auto seeded = std::make_shared<std::promise<void>>();
      const std::future<void> is_seeded = seeded->get_future();
      readers_.threads.push_back(os::start_thread("wick-reader", [this, seeded] {
        // If each of n readers had a thread pool, there would be n threads for every core.
        wick::detail::modes.is_single_threaded = true;
        get_rng_state();
        seeded->set_value();
        work();
      }));
      is_seeded.wait();
    }
  }

  Sample wait_for(int64_t row) {
    std::unique_lock lock(mutex_);
    const int64_t number = (row - first_row_) / batches_.batch_size();
    if (number < wanted_ || row >= std::ssize(order_) || number >= count_) {
      fail<ValueError>("batches: a pass over a LazyDataset cannot go back, or past its end.");
    }
    wanted_ = number;
    next_ = std::max(next_, wanted_);  // the loop may have skipped some batches
    ready_.erase(ready_.begin(), ready_.lower_bound(wanted_));
    changed_.notify_all();
    changed_.wait(lock, [&] { return ready_.contains(wanted_); });
    const Result& result = ready_[wanted_];
    if (result.error) std::rethrow_exception(result.error);
    return result.batch;
  }

 private:
  struct Result {
    Sample batch;
    std::exception_ptr error;  // kept until the loop reaches this batch
  };

  // Tells the threads to stop, and joins them. As a member, it does so even if the constructor
  // throws.
  struct Readers {
    ~Readers() {
      const std::lock_guard lock(owner.mutex_);
      owner.is_stopping_ = true;
      owner.changed_.notify_all();
    }

    Prefetcher& owner;
    std::vector<std::jthread> threads{};
  };

  void work() {
    const NoGradGuard no_grad;
    const auto has_room = [&] { return next_ < wanted_ + 1 + kBatchesAhead * reader_->threads; };
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return has_room() || is_stopping_; });
      if (next_ >= count_ || is_stopping_) return;
      const int64_t number = next_++;
      lock.unlock();
      Result result;
      try {
        result.batch = read_batch(first_row_ + number * batches_.batch_size());
      } catch (...) {
        result.error = std::current_exception();
      }
      lock.lock();
      ready_[number] = std::move(result);
      changed_.notify_all();
    }
  }

  Sample read_batch(int64_t row) const {
    const auto [from, to] = batches_.share_at(row);
    Sample batch;
    // An empty share still needs a sample's shapes, so it reads the batch's first sample.
    if (from == to) read_sample(order_[row], batch, 0, 0);
    for (int64_t at = from; at < to && !is_stopping_; ++at) {
      read_sample(order_[at], batch, at - from, to - from);
    }
    return batch;
  }

  // The sample is copied before the next call, so a reader may return a view of a reused buffer.
  void read_sample(int64_t row, Sample& batch, int64_t slot, int64_t rows) const try {
    set_rng_state({philox::block(seed_, row).wide(0), 0});
    std::unique_lock turn(reader_->one_at_a_time, std::defer_lock);
    if (reader_->threads == 1) turn.lock();
    copy_into_batch(reader_->read(indices_[row]), batch, slot, rows);
  } catch (...) {
    rethrow_for_sample(indices_[row]);
  }

  const std::shared_ptr<Reader> reader_;
  const std::vector<int64_t> indices_;  // for each row of the dataset, the reader's index
  const std::vector<int64_t> order_;
  const RowBatches batches_;
  const uint64_t seed_;
  const int64_t first_row_;
  const int64_t count_;  // batches, which are numbered from 0 at first_row_

  std::mutex mutex_;  // guards wanted_, next_ and ready_
  std::condition_variable changed_;
  std::atomic<bool> is_stopping_ = false;
  int64_t wanted_ = 0;  // the batch that the loop is at
  int64_t next_ = 0;    // the first batch that no thread has claimed
  std::map<int64_t, Result> ready_;
  Readers readers_{*this};  // last, so that the threads stop before the rest is destroyed
};

Samples::Samples(int64_t count, std::function<Sample(int64_t)> read, const ReaderOptions& options)
    : reader(std::make_shared<Reader>()) {
  if (count < 0) fail<ValueError>("LazyDataset: it cannot have {} samples.", count);
  if (options.threads < 1 || options.threads > kMostThreads) {
    fail<ValueError>("LazyDataset: it reads on 1 to {} threads, not {}.", kMostThreads,
                     options.threads);
  }
  reader->read = std::move(read);
  reader->threads = options.threads;
  indices = arange(count, {.device = Device::cpu()});
}

std::shared_ptr<Prefetcher> start_pass(const Samples& samples, const RowBatches::Iterator& first) {
  return std::make_shared<Prefetcher>(samples, first);
}

Sample wait_for_batch(Prefetcher& prefetcher, int64_t row) {
  Sample batch = prefetcher.wait_for(row);
  for (Tensor& part : batch) part = part.to(current_device());
  return batch;
}

}  // namespace wick::data::detail
