#ifndef STEPSCOPE_SERVICE_INGEST_CAPTURE_PROGRESS_H_
#define STEPSCOPE_SERVICE_INGEST_CAPTURE_PROGRESS_H_

#include "service/ingest/push.h"
#include "service/tables/capture.h"

namespace stepscope {

// Notes what `push` brings for its run's newest capture: an answer, or steps.
// `share` is its worker's.
void AdvanceCapture(const Push& push, Capture& capture, CaptureShare& share);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_CAPTURE_PROGRESS_H_
