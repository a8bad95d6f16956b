// Stubs for a build without plots. Curve's constructor throws, so the other functions are here only
// so that a program links.
#include <wick/curve.hpp>

#include "check.hpp"

namespace wick::data {
namespace {

[[noreturn]] void absent() {
  fail<Error>("this Wick was built without plots. Build with -Dplots=enabled.");
}

}  // namespace

Curve::Curve(std::string) { absent(); }
void Curve::add(const Tensor&) { absent(); }
void Curve::add(double) { absent(); }
int64_t Curve::stride() const { absent(); }
std::vector<Curve::Stretch> Curve::stretches() const { absent(); }
std::vector<double> Curve::values() const { absent(); }
void Curve::save_svg(const std::string&, const ChartOptions&) const { absent(); }
StateDict Curve::state_dict() const { absent(); }
void Curve::check_state_dict(const StateDict&) const { absent(); }
void Curve::load_state_dict(const StateDict&) { absent(); }
std::ostream& operator<<(std::ostream&, const Curve&) { absent(); }
void save_svg(const std::string&, const std::vector<Series>&, const ChartOptions&) { absent(); }

}  // namespace wick::data
