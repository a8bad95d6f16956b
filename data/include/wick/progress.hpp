// A progress bar around any range that knows its size:
//
//   auto batches = data::progress(train.batches(128), {.label = "epoch 1"});
//   for (auto [x, y] : batches) batches.show("loss", step(x, y));
//
//   epoch 1 [########------------] 190/469  loss 0.4127  372/s  0:01 left
//
// Reading a loss makes the host wait for the device, so `show` only keeps the tensor. The value is
// read when the bar is drawn: at most twice a second on a terminal, and once more at the end. If
// the output is not a terminal, only that last line is written.
#pragma once

#include <wick/state_dict.hpp>

namespace wick::data {

// A bar's label, and where and whether it is drawn.
struct ProgressOptions {
  std::string label{};
  std::optional<bool> quiet{};  // print and read nothing; by default, on all ranks but 0
  std::ostream* out = nullptr;  // by default, standard error
  std::optional<bool> live{};   // redraw in place; by default, if writing to a terminal
};

// A progress bar with no range, for any other kind of loop. Advance it with `update`.
class ProgressBar {
 public:
  ProgressBar(int64_t total, ProgressOptions options);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const std::string& name, const Tensor& value);  // one element
  void show(const std::string& name, double value);         // a number on the host
  void update(int64_t done);                                // 0 starts the clock
  bool is_due(int64_t done) const;  // whether `update` would draw, and so read the shown tensors
  void set_total(int64_t total) { total_ = total; }  // how many steps make a full bar

 private:
  void draw(int64_t done);

  int64_t total_;
  ProgressOptions options_;
  StateDict shown_;
  double started_at_ = 0;
  double drawn_at_ = 0;
  bool line_is_open_ = false;
};

// A range that advances its progress bar as a loop iterates over it.
template <class Range>
class Progress : public ProgressBar {
 public:
  Progress(Range&& range, ProgressOptions options)
      : ProgressBar(static_cast<int64_t>(range.size()), std::move(options)),
        range_(std::forward<Range>(range)) {}

  // For a range-for loop.
  struct Iterator {
    // These forward to the range's iterator, and `++` also advances the bar.
    decltype(auto) operator*() const { return *inner; }
    Iterator& operator++() {
      ++inner;
      bar->update(++done);
      return *this;
    }
    bool operator==(const decltype(std::declval<Range&>().end())& end) const {
      return inner == end;
    }

    decltype(std::declval<Range&>().begin()) inner;
    ProgressBar* bar;
    int64_t done;
  };

  // `begin` starts the clock.
  Iterator begin() {
    auto first = range_.begin();
    // A resumed pass has fewer steps left than the range's size.
    if constexpr (requires { range_.end() - first; }) {
      set_total(static_cast<int64_t>(range_.end() - first));
    }
    update(0);
    return {std::move(first), this, 0};
  }
  auto end() { return range_.end(); }

 private:
  Range range_;  // a reference to an lvalue, or a temporary that was moved here
};

// Wraps any range that has a size(). A temporary is kept, but a named range must outlive the bar.
template <class Range>
Progress<Range> progress(Range&& range, ProgressOptions options = {}) {
  return {std::forward<Range>(range), std::move(options)};
}

}  // namespace wick::data
