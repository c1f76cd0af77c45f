// What differs between two sides besides their time: a commit, a version.
#ifndef STEPSCOPE_SERVICE_QUERY_LABEL_CHANGES_H_
#define STEPSCOPE_SERVICE_QUERY_LABEL_CHANGES_H_

#include "service/query/selection.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// Sets `reply.labels`. The selections' workers must have been read.
void AddLabelChanges(const Selection& base, const Selection& other,
                     v1::CompareResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_LABEL_CHANGES_H_
