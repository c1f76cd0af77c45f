#ifndef STEPSCOPE_SERVICE_STORE_TEST_POSTGRES_H_
#define STEPSCOPE_SERVICE_STORE_TEST_POSTGRES_H_

#include <sys/types.h>

#include <string>

namespace stepscope {

// A real PostgreSQL on loopback, for one test program. Ends the program if it
// does not start.
class TestPostgres {
 public:
  // Starts on first use, and stops when the program exits.
  static TestPostgres& Get();

  ~TestPostgres() { Stop(); }

  // The URL of a place that holds no tables.
  std::string NewUrl();

  // Runs `sql` as another program would, and gives its first value, if any.
  static std::string Run(const std::string& url, const std::string& sql);

  void Start();
  void Stop();

  // Restarts it, and copies its files meanwhile.
  void BackUp();
  // Restarts it from that copy.
  void Restore();

 private:
  TestPostgres();

  const std::string folder_;
  const std::string port_;
  const std::string url_;
  pid_t pid_ = 0;
  int schemas_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_TEST_POSTGRES_H_
