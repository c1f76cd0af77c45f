#include "service/store/test_postgres.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "libpq-fe.h"
#include "service/store/file_descriptor.h"
#include "service/store/test_items.h"

namespace stepscope {
namespace {

int FreePort() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = {.sin_family = AF_INET,
                         .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  PCHECK(bind(probe.get(), generic, size) == 0);
  PCHECK(getsockname(probe.get(), generic, &size) == 0);
  return ntohs(address.sin_port);
}

void Replace(const std::string& folder, const std::string& source) {
  std::filesystem::remove_all(folder);
  std::filesystem::copy(source, folder,
                        std::filesystem::copy_options::recursive);
}

}  // namespace

TestPostgres& TestPostgres::Get() {
  static TestPostgres server;
  return server;
}

TestPostgres::TestPostgres()
    : folder_(NewFolder()),
      port_(absl::StrCat(FreePort())),
      url_(absl::StrCat("postgresql://postgres:unused-secret@127.0.0.1:", port_,
                        "/postgres")) {
  Start();
}

// A schema is far quicker to make than a database.
std::string TestPostgres::NewUrl() {
  const std::string schema = absl::StrCat("test", ++schemas_);
  Run(url_, "CREATE SCHEMA " + schema);
  return absl::StrCat(url_, "?options=-csearch_path%3D", schema);
}

std::string TestPostgres::Run(const std::string& url, const std::string& sql) {
  PGconn* connection = PQconnectdb(url.c_str());
  PGresult* result = PQexec(connection, sql.c_str());
  CHECK(PQresultStatus(result) == PGRES_COMMAND_OK ||
        PQresultStatus(result) == PGRES_TUPLES_OK)
      << PQerrorMessage(connection);
  std::string value = PQntuples(result) > 0 ? PQgetvalue(result, 0, 0) : "";
  PQclear(result);
  PQfinish(connection);
  return value;
}

void TestPostgres::Start() {
  const std::array<const char*, 4> arguments = {
      "tests/support/postgres", folder_.c_str(), port_.c_str(), nullptr};
  CHECK_EQ(posix_spawn(&pid_, arguments[0], nullptr, nullptr,
                       const_cast<char* const*>(arguments.data()), environ),
           0);
  while (PQping(url_.c_str()) != PQPING_OK) {
    CHECK_EQ(waitpid(pid_, nullptr, WNOHANG), 0) << "PostgreSQL did not start";
    absl::SleepFor(absl::Milliseconds(20));
  }
}

void TestPostgres::Stop() {
  if (pid_ == 0) return;
  kill(pid_, SIGINT);
  waitpid(pid_, nullptr, 0);
  pid_ = 0;
}

void TestPostgres::BackUp() {
  Stop();
  Replace(folder_ + "-backup", folder_);
  Start();
}

void TestPostgres::Restore() {
  Stop();
  Replace(folder_, folder_ + "-backup");
  Start();
}

}  // namespace stepscope
