#include "core/views/units.h"

#include <cmath>
#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace stepscope {
namespace {

struct Unit {
  std::string_view name;
  // How many of the unit before make one.
  double step;
};

// Climbs `units` while the value would round to a whole one of the next.
std::string Scale(double value, std::string_view base,
                  std::initializer_list<Unit> units) {
  std::string_view name = base;
  for (const Unit& unit : units) {
    if (std::abs(value) < unit.step * 0.9995) break;
    value /= unit.step;
    name = unit.name;
  }
  // A whole number of the base unit is exact, and decimals would add nothing.
  if (name == base && value == std::round(value)) {
    return absl::StrFormat("%.0f %s", value, name);
  }
  return absl::StrCat(FormatNumber(value), " ", name);
}

}  // namespace

std::string FormatNumber(double value) {
  const double size = std::abs(value);
  const int decimals = size >= 99.95    ? 0
                       : size >= 9.995  ? 1
                       : size >= 0.9995 ? 2
                                        : 3;
  return absl::StrFormat("%.*f", decimals, value);
}

std::string FormatMicros(double micros) {
  return Scale(micros, "us",
               {{"ms", 1000}, {"s", 1000}, {"min", 60}, {"h", 60}, {"d", 24}});
}

std::string FormatBytes(double bytes) {
  // A mean may hold part of a byte.
  return Scale(std::round(bytes), "B",
               {{"KiB", 1024},
                {"MiB", 1024},
                {"GiB", 1024},
                {"TiB", 1024},
                {"PiB", 1024},
                {"EiB", 1024}});
}

std::string FormatMetric(double value, std::string_view unit) {
  return absl::StrCat(Scale(value, "",
                            {{"k", 1000},
                             {"M", 1000},
                             {"G", 1000},
                             {"T", 1000},
                             {"P", 1000},
                             {"E", 1000}}),
                      unit);
}

std::string FormatGflopsPerSecond(double gflops_per_second) {
  return FormatMetric(gflops_per_second * 1e9, "FLOP/s");
}

std::string FormatGbPerSecond(double gb_per_second) {
  return FormatMetric(gb_per_second * 1e9, "B/s");
}

std::string FormatFraction(double fraction) {
  return absl::StrFormat("%.1f%%", 100 * fraction);
}

std::string FormatCount(uint64_t count) {
  std::string digits = absl::StrCat(count);
  for (size_t end = digits.size(); end > 3; end -= 3) {
    digits.insert(end - 3, ",");
  }
  return digits;
}

std::string CountOf(uint64_t count, std::string_view noun) {
  return absl::StrCat(FormatCount(count), " ", noun, count == 1 ? "" : "s");
}

std::string FormatUtc(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d%ET%H:%M:%SZ", time, absl::UTCTimeZone());
}

}  // namespace stepscope
