// Draws the progress bar. Between redraws, a step costs one read of the clock.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <wick/creation.hpp>
#include <wick/progress.hpp>

#include "check.hpp"
#include "job.hpp"
#include "system/system.hpp"

namespace wick::data {
namespace {

constexpr double kSecondsBetweenDrawings = 0.5;
constexpr int64_t kBarWidth = 20;

// ANSI escape codes: return to the margin, clear the line, and turn off line wrapping, since a
// carriage return cannot erase a line that has wrapped. kEndRedraw turns wrapping back on.
constexpr std::string_view kBeginRedraw = "\r\x1b[K\x1b[?7l";
constexpr std::string_view kEndRedraw = "\x1b[?7h";

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

ProgressBar::ProgressBar(int64_t total, ProgressOptions options)
    : total_(total), options_(std::move(options)) {
  if (!options_.quiet) options_.quiet = Job::current().rank() != 0;
  if (!options_.live) options_.live = options_.out == nullptr && os::stderr_is_terminal();
  if (options_.out == nullptr) options_.out = &std::cerr;
  started_at_ = drawn_at_ = now();
}

ProgressBar::~ProgressBar() {
  if (line_is_open_) *options_.out << '\n';  // the loop was left early
}

void ProgressBar::show(const std::string& name, const Tensor& value) {
  if (value.numel() != 1) {
    fail<ShapeError>("show: {} must be one number, but its shape is {}.", name, value.shape());
  }
  if (!*options_.quiet) shown_.set(name, value.detach());
}

void ProgressBar::show(const std::string& name, double value) {
  show(name, full({}, value, {DType::float64, Device::cpu()}));
}

bool ProgressBar::is_due(int64_t done) const {
  return !*options_.quiet &&
         (done >= total_ || (*options_.live && now() - drawn_at_ >= kSecondsBetweenDrawings));
}

void ProgressBar::update(int64_t done) {
  if (done == 0) {
    started_at_ = drawn_at_ = now();
  } else if (is_due(done)) {
    draw(done);
  }
}

void ProgressBar::draw(int64_t done) {
  const bool finished = done >= total_;
  std::string line = options_.label.empty() ? "" : options_.label + " ";
  if (*options_.live) {
    const int64_t filled = finished ? kBarWidth : kBarWidth * done / total_;
    line += fmt::format("[{:-<{}}] ", std::string(filled, '#'), kBarWidth);
  }
  line += fmt::format("{}/{}", done, total_);
  for (const auto& [name, value] : shown_) {
    line += fmt::format("  {} {:.4g}", name, value.item<double>());
  }

  // Reading the values waited for the device, so the rate counts finished work, not queued work.
  drawn_at_ = now();
  const double seconds = std::max(drawn_at_ - started_at_, 1e-9);
  const double rate = static_cast<double>(done) / seconds;
  line += fmt::format("  {:.{}f}/s", rate, rate < 10 ? 2 : 0);
  if (finished) {
    line += fmt::format("  {:.2f} s", seconds);
  } else {
    const auto left = std::llround(std::ceil(static_cast<double>(total_ - done) / rate));
    line += fmt::format("  {}:{:02} left", left / 60, left % 60);
  }

  if (*options_.live) line = fmt::format("{}{}{}", kBeginRedraw, line, kEndRedraw);
  *options_.out << line + (finished ? "\n" : "") << std::flush;
  line_is_open_ = !finished;
}

}  // namespace wick::data
