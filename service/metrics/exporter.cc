#include "service/metrics/exporter.h"

#include <unistd.h>

#include <ctime>
#include <fstream>
#include <utility>
#include <vector>

#include "prometheus/text_serializer.h"
#include "service/base/counters.h"
#include "service/metrics/family.h"

namespace stepscope {
namespace {

double ResidentBytes() {
  double mapped_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

}  // namespace

std::string Exporter::Scrape(const Context::ModelFilter& may_see) {
  runs_.AwaitRefresh(may_see);
  const absl::MutexLock lock(writing_);
  std::vector<prometheus::MetricFamily> families = {
      OneSeries("stepscope_store_writable",
                "Whether the last write to the store succeeded.",
                context_.health.healthy() ? 1 : 0),
      OneSeries(
          "stepscope_clock_lead_seconds",
          "How far the clock is ahead of the store's calendar, if that is "
          "over an hour either way.",
          absl::ToDoubleSeconds(
              absl::Microseconds(context_.time.ClockLeadUs()))),
      OneSeries("stepscope_memory_limit_bytes", "The value of --memory-limit.",
                static_cast<double>(context_.options.memory_limit_bytes)),
      OneSeries("process_resident_memory_bytes", "Memory in RAM.",
                ResidentBytes()),
      OneSeries("process_cpu_seconds_total", "CPU time of all threads.",
                static_cast<double>(std::clock()) / CLOCKS_PER_SEC),
      OneSeries("process_start_time_seconds", "When the server started.",
                absl::ToDoubleSeconds(started_ - absl::UnixEpoch()))};
  for (prometheus::MetricFamily& family : CollectCounters())
    families.push_back(std::move(family));
  for (prometheus::MetricFamily& family : runs_.Collect(may_see))
    families.push_back(std::move(family));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace stepscope
