// Chooses the few scopes that say most about a model.
#ifndef STEPSCOPE_CLIENT_CLI_RUN_LAYERS_H_
#define STEPSCOPE_CLIENT_CLI_RUN_LAYERS_H_

#include <string>
#include <vector>

#include "stepscope/v1/op_table.pb.h"

namespace stepscope::cli {

struct Layer {
  std::string name;
  double time_per_step_us = 0;
};

// `rows` are whole scopes of one side. A layer counts with its children, unless
// it is so large that they say more. The longest come first.
std::vector<Layer> ChooseLayers(
    const google::protobuf::RepeatedPtrField<v1::OpRow>& rows);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RUN_LAYERS_H_
