#include "service/rpc/connections.h"

#include <cstddef>
#include <deque>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

constexpr size_t kMiB = 1 << 20;

struct Client : Socket {
  Client(Connections& all, std::string_view model)
      : all(all), connection(all.Add("peer", *this)) {
    all.StartCall(connection->id());
    all.SetModel(*connection, model);
  }

  // Whether the server takes these bytes now.
  bool Send(size_t bytes) {
    resumed = false;
    if (!all.MayRead(connection, bytes)) return false;
    all.DidRead(*connection, bytes);
    return true;
  }
  Connections::Receipt Complete(size_t bytes) {
    return all.Claim(*connection, bytes);
  }
  void Resume(absl::Duration delay) override {
    resumed = true;
    resume_delay = delay;
  }
  void Close() override { closed = true; }

  Connections& all;
  std::shared_ptr<Connection> connection;
  bool resumed = false;
  absl::Duration resume_delay;
  bool closed = false;
};

class ConnectionsTest : public testing::Test {
 protected:
  Client& Connect(std::string_view model = "m") {
    return clients_.emplace_back(all_, model);
  }
  void Wait(int seconds) {
    for (int i = 0; i < seconds; ++i) all_.Sweep(absl::Seconds(1));
  }

  Connections all_{{.connections = 100,
                    .memory_bytes = 8 * kMiB,
                    .connection_bytes = 32 * kMiB,
                    .stall_timeout = absl::Seconds(60)}};
  std::deque<Client> clients_;
};

TEST_F(ConnectionsTest, ModelsTakeTurnsAndSmallMessagesNeedNone) {
  Client& first = Connect();
  ASSERT_TRUE(first.Send(20 * kMiB));  // The one that may go beyond.
  Client& second = Connect();
  Client& third = Connect();
  Client& other = Connect("other");
  for (Client* client : {&second, &third, &other})
    EXPECT_FALSE(client->Send(20 * kMiB));
  EXPECT_TRUE(Connect().Send(1000));

  Connections::Receipt receipt = first.Complete(20 * kMiB);
  EXPECT_FALSE(second.resumed);
  receipt.reset();
  for (Client* client : {&second, &other, &third}) {
    ASSERT_TRUE(client->resumed);
    ASSERT_TRUE(client->Send(20 * kMiB));
    EXPECT_LT(all_.held_bytes(), 24 * kMiB);
    client->Complete(20 * kMiB);
  }
  EXPECT_EQ(all_.held_bytes(), 0U);
}

TEST_F(ConnectionsTest, MessagesThatFillTheMemoryHalfDoneStillEnd) {
  std::deque<std::pair<Client*, size_t>> sending;
  for (int i = 0; i < 20; ++i) sending.emplace_back(&Connect(), 0);
  for (int attempts = 0; !sending.empty(); ++attempts) {
    ASSERT_LT(attempts, 100'000);
    auto [client, sent] = sending.front();
    sending.pop_front();
    if ((attempts < 20 || client->resumed) && client->Send(kMiB)) {
      sent += kMiB;
      client->resumed = true;
    }
    EXPECT_LT(all_.held_bytes(), (8 + 12) * kMiB);
    if (sent < 10 * kMiB) {
      sending.emplace_back(client, sent);
    } else {
      client->Complete(sent);
    }
  }
}

TEST_F(ConnectionsTest, ATurnBeyondTheMemoryWaitsOnlyWhereItsMessageMayEnd) {
  Client& peer = Connect();
  ASSERT_TRUE(peer.Send(20 * kMiB));
  peer.Complete(20 * kMiB);

  Client& first = Connect();
  ASSERT_TRUE(first.Send(10 * kMiB));
  Client& second = Connect();
  ASSERT_FALSE(second.Send(20 * kMiB));
  ASSERT_FALSE(first.Send(10 * kMiB));
  ASSERT_TRUE(first.resumed);
  EXPECT_EQ(first.resume_delay, absl::ZeroDuration());
  ASSERT_TRUE(first.Send(10 * kMiB));

  // It holds as much as its peer sent, so this may be of the next message.
  ASSERT_FALSE(first.Send(10 * kMiB));
  ASSERT_TRUE(first.resumed);
  EXPECT_GT(first.resume_delay, absl::ZeroDuration());
  first.Complete(20 * kMiB);
  EXPECT_FALSE(first.Send(10 * kMiB));
  EXPECT_TRUE(second.resumed);
}

TEST_F(ConnectionsTest, AStallIsBorneLessLongWhileOthersWait) {
  Client& stalled = Connect();
  ASSERT_TRUE(stalled.Send(kMiB));
  Wait(60);
  EXPECT_FALSE(stalled.closed);
  Wait(2);
  EXPECT_TRUE(stalled.closed);
  all_.Remove(*stalled.connection);

  Client& second = Connect();
  ASSERT_TRUE(second.Send(20 * kMiB));
  for (int i = 0; i < 10; ++i) ASSERT_FALSE(Connect().Send(20 * kMiB));
  Wait(5);
  EXPECT_TRUE(second.closed);
  EXPECT_FALSE(clients_.back().closed);
}

TEST_F(ConnectionsTest, ATrickleIsAStallButWaitingForTheServerIsNot) {
  Client& trickling = Connect();
  Client& waiting = Connect();
  ASSERT_TRUE(trickling.Send(kMiB) && waiting.Send(kMiB));
  for (int second = 0; second < 70; ++second) {
    trickling.Send(100);
    all_.Excuse(*waiting.connection);
    Wait(1);
  }
  EXPECT_TRUE(trickling.closed);
  EXPECT_FALSE(waiting.closed);
}

TEST_F(ConnectionsTest, AWeekOfPingsIsNoStall) {
  Client& idle = Connect();
  for (int minute = 0; minute < 7 * 24 * 60; ++minute) {
    ASSERT_TRUE(idle.Send(80));
    Wait(60);
  }
  EXPECT_FALSE(idle.closed);
}

TEST_F(ConnectionsTest, AnOverflowEndsWithItsCall) {
  Client& client = Connect();
  ASSERT_TRUE(client.Send(32 * kMiB));
  ASSERT_FALSE(client.Send(kMiB));
  Wait(2);
  EXPECT_TRUE(all_.Overflows(*client.connection));
  all_.EndCall(*client.connection);
  EXPECT_TRUE(client.resumed);
  EXPECT_TRUE(client.Send(kMiB));
}

}  // namespace
}  // namespace stepscope
