// Tables of what differs between a base and something else.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_CHANGES_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_CHANGES_H_

#include <string>

#include "client/cli/render/table.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope::cli {

// Figures of whole steps.
class StepChanges {
 public:
  // The titles of the two sides' columns.
  StepChanges(std::string base, std::string other);

  void Add(std::string name, const v1::TimeChange& change);
  // Leaves out the parts that neither side has.
  void Add(const v1::BreakdownChange& breakdown);
  void Add(const v1::MemoryChange& peak);

  const Table& table() const { return table_; }

 private:
  Table table_;
};

Table LabelChangeTable(const v1::CompareResponse& reply, std::string base,
                       std::string other);

Table OpChangeTable(const google::protobuf::RepeatedPtrField<v1::OpChange>& ops,
                    std::string base, std::string other,
                    std::string name_title = "OP");

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_CHANGES_H_
