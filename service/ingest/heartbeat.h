// Reads a worker's heartbeat, and applies it to what is known of its process.
#ifndef STEPSCOPE_SERVICE_INGEST_HEARTBEAT_H_
#define STEPSCOPE_SERVICE_INGEST_HEARTBEAT_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/record/pulse.h"
#include "core/record/stint.h"
#include "service/store/store.h"
#include "service/tables/last_words.h"
#include "stepscope/v1/heartbeat.pb.h"

namespace stepscope {

struct Heartbeat {
  // Cuts its stacks and texts to what is kept.
  static absl::StatusOr<Heartbeat> Read(v1::Heartbeat message, int64_t now_us);

  // `owner` names the process that has `stint`.
  void Apply(Transaction& transaction, const LastWordsOwner& owner,
             Stint& stint) const;

  Pulse pulse;
  // Serialized, if the pulse has them.
  std::string stall;
  std::string ending;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_HEARTBEAT_H_
