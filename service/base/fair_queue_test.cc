#include "service/base/fair_queue.h"

#include <string>

#include "gtest/gtest.h"

namespace stepscope {
namespace {

TEST(FairQueueTest, TopicsShareTheTurnsOfTheirParty) {
  FairQueue<char> queue;
  for (const char item : {'a', 'b', 'c'}) queue.Push("one", item, "busy");
  queue.Push("one", 'Q', "quiet");
  for (const char item : {'1', '2'}) queue.Push("two", item);
  EXPECT_EQ(queue.size("one"), 4U);
  std::string order;
  while (!queue.empty()) order += queue.Pop();
  EXPECT_EQ(order, "a1Q2bc");
}

}  // namespace
}  // namespace stepscope
