#include "client/cli/run/run.h"

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/run/folder_server.h"
#include "client/cli/run/layers.h"
#include "gtest/gtest.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope::cli {
namespace {

using Times = std::vector<std::pair<std::string, double>>;

Times Choose(const Times& scopes) {
  v1::GetOpTableResponse table;
  for (const auto& [name, time_us] : scopes) {
    v1::OpRow& row = *table.add_rows();
    row.set_name(name);
    row.set_self_time_per_step_us(time_us);
  }
  Times chosen;
  for (const Layer& layer : ChooseLayers(table.rows()))
    chosen.emplace_back(layer.name, layer.time_per_step_us);
  return chosen;
}

TEST(RunTest, NamesTheModelAfterTheScript) {
  EXPECT_EQ(NameModel({"python", "-u", "src/train.py", "a.py"}), "train");
  EXPECT_EQ(NameModel({"python", "-m", "lab.fit", "a.py"}), "lab.fit");
  EXPECT_EQ(NameModel({"python", "-m", "torch.distributed.run", "a.py"}), "a");
  EXPECT_EQ(NameModel({"accelerate", "launch", "--config=c.py", "a.py"}), "a");
  EXPECT_EQ(NameModel({"srun", "-m", "block", "python", "a.py"}), "a");
  EXPECT_EQ(NameModel({"bash", "./launch.sh"}), "launch");
  EXPECT_EQ(NameModel({"/opt/bin/finetune", "a.yaml"}), "finetune");
}

TEST(RunTest, SplitsOnlyTheLargeLayers) {
  EXPECT_EQ(Choose({{"(root)", 1000},
                    {"body", 2},
                    {"body/0/mlp", 45},
                    {"body/0/attn", 10},
                    {"body/1/mlp", 15},
                    {"body/1/attn", 8},
                    {"head/linear", 20}}),
            (Times{{"body/0/mlp", 45},
                   {"body/1", 23},
                   {"head", 20},
                   {"body/0/attn", 10},
                   {"body (itself)", 2}}));
  EXPECT_EQ(Choose({{"(root)", 5}}), Times());
}

TEST(RunTest, RefusesAFolderWhoseLocksOtherHostsCannotSee) {
  constexpr char kMounts[] =
      "/dev/vda / ext4 rw 0 0\n"
      "nas:/a /home nfs4 rw,local_lock=none 0 0\n"
      "nas:/b /home/my\\040lab nfs rw,nolock,local_lock=all 0 0\n"
      "tmpfs /home/my\\040lab/tmp tmpfs rw 0 0\n";
  for (const char* folder :
       {"/data", "/home/a", "/home/my labs", "/home/my lab/tmp/a"})
    EXPECT_TRUE(CheckLocks(folder, kMounts).ok()) << folder;
  const std::string message(CheckLocks("/home/my lab/a", kMounts).message());
  EXPECT_NE(message.find("nolock"), message.npos);
}

}  // namespace
}  // namespace stepscope::cli
