// Which layer of a model a change in time is in.
#ifndef STEPSCOPE_CORE_ANALYSIS_LAYER_CHANGE_H_
#define STEPSCOPE_CORE_ANALYSIS_LAYER_CHANGE_H_

#include <optional>
#include <string>

#include "core/analysis/evidence.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// The narrowest scope and pass that account for most of `change_us`, by which
// a step of `other` is known to differ from one of `base`. Nothing if the
// change is spread over the model, or is not in its ops. Both sides have traced
// steps.
std::optional<v1::ScopeChange> LocateChange(const Evidence& base,
                                            const Evidence& other,
                                            double change_us);

// " Most of it is in `h/3/mlp`, backward: 9 ms a step against 2 ms."
std::string LayerSentence(const v1::ScopeChange& layer);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_LAYER_CHANGE_H_
