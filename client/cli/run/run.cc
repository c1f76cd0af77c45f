#include "client/cli/run/run.h"

#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/notification.h"
#include "client/cli/connection.h"
#include "client/cli/render/page.h"
#include "client/cli/run/folder_server.h"
#include "client/cli/run/job.h"
#include "client/cli/run/notes.h"
#include "client/cli/run/verdict.h"
#include "client/cpp/channel.h"
#include "core/base/status_macros.h"
#include "core/views/suggestions.h"
#include "stepscope/v1/ingest.pb.h"
#include "stepscope/v1/listing.pb.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope::cli {
namespace {

constexpr size_t kWidth = 80;
constexpr std::string_view kUsualServer = "127.0.0.1:7420";
constexpr absl::Duration kWatchPeriod = absl::Seconds(2);
// The job's start, or the verdict, waits for these calls.
constexpr absl::Duration kShortTimeout = absl::Seconds(3);
// As a shell's.
constexpr int kCannotRun = 126;
constexpr int kNoSuchProgram = 127;

void Say(const Page& page) { std::ignore = Print({.remarks = page.text()}); }

void Say(std::string_view line) {
  Page page(kWidth);
  page.AddLine(absl::StrCat("stepscope: ", line));
  Say(page);
}

ServerOptions Briefly(ServerOptions options) {
  options.timeout = std::min(options.timeout, kShortTimeout);
  return options;
}

v1::Ending EndingOf(int status) {
  v1::Ending ending;
  if (WIFSIGNALED(status)) {
    ending.set_state(v1::RUN_STATE_KILLED);
    ending.set_signal(WTERMSIG(status));
  } else if (WEXITSTATUS(status) != 0) {
    ending.set_state(v1::RUN_STATE_FAILED);
    ending.set_exception(absl::StrCat("exit status ", WEXITSTATUS(status)));
  } else {
    ending.set_state(v1::RUN_STATE_FINISHED);
  }
  return ending;
}

// One launch of the job, and the server that it pushes to.
class Launch {
 public:
  Launch(const Query& query, const RunOptions& options)
      : options_(options),
        model_(options.model.empty() ? NameModel(options.command)
                                     : options.model),
        server_(query.server.options()) {}

  absl::Status FindServer() {
    absl::StatusOr<v1::GetServerResponse> found =
        DescribeServer(Briefly(server_));
    const bool is_away = absl::IsUnavailable(found.status()) ||
                         absl::IsDeadlineExceeded(found.status());
    if (options_.has_server && is_away) {
      Say(absl::StrCat(found.status().message(),
                       ". The job runs all the same, and keeps trying."));
    }
    // A leased one stops with its own folder's jobs. A token may only push.
    const bool is_usable = found.ok()
                               ? found->lease().empty()
                               : absl::IsPermissionDenied(found.status());
    if (!options_.has_server && !is_usable) {
      // These are meant for some other server. No thread reads them.
      for (const char* name : {"", "_CA", "_CLIENT_CERT", "_CLIENT_KEY"})
        unsetenv(absl::StrCat("STEPSCOPE_TLS", name).c_str());
      ASSIGN_OR_RETURN(FolderServer joined, FolderServer::Join(options_.store));
      own_server_.emplace(std::move(joined));
      server_ = {.address = own_server_->address(), .timeout = server_.timeout};
      found = DescribeServer(Briefly(server_));
    }
    // A proxy may stand before any other.
    if (found.ok() && found->http_port() > 0 &&
        server_.address == absl::StrCat("127.0.0.1:", found->grpc_port())) {
      // A server has TLS on both ports or on neither.
      const auto secrets = push_internal::Secrets::Read(server_.credentials);
      dashboard_ = absl::StrCat(secrets.ok() && secrets->tls ? "https" : "http",
                                "://127.0.0.1:", found->http_port());
      Say(absl::StrCat("the dashboard is at ", dashboard_));
    }
    if (own_server_ && server_.address != kUsualServer) {
      Say(absl::StrCat("the usual port is taken, so commands need --server ",
                       server_.address));
    }
    return absl::OkStatus();
  }

  Program program() const {
    Program job = {.words = options_.command,
                   .variables = {{"STEPSCOPE_ATTACH", model_},
                                 {"STEPSCOPE_LAUNCH", id_},
                                 {"STEPSCOPE_NOTES", notes_.path()},
                                 {"STEPSCOPE_SERVER", server_.address}}};
    const auto pass_file = [&](const char* name, const std::string& path) {
      if (!path.empty()) job.variables[name] = std::filesystem::absolute(path);
    };
    const Credentials& credentials = server_.credentials;
    pass_file("STEPSCOPE_TOKEN_FILE", credentials.token_file);
    pass_file("STEPSCOPE_TLS_CA", credentials.tls_ca);
    pass_file("STEPSCOPE_TLS_CLIENT_CERT", credentials.tls_client_cert);
    pass_file("STEPSCOPE_TLS_CLIENT_KEY", credentials.tls_client_key);
    if (!credentials.token_file.empty()) job.variables["STEPSCOPE_TOKEN"] = "";
    if (credentials.tls) job.variables["STEPSCOPE_TLS"] = "1";
    if (!options_.run.empty()) job.variables["STEPSCOPE_RUN"] = options_.run;
    return job;
  }

  // Tells of each hang once, until `ended`.
  void Watch(const absl::Notification& ended) const {
    const std::unique_ptr<Connection> server = NewConnection(Briefly(server_));
    std::vector<Query> runs;
    // The hung runs, each after its model. A hang's own time wavers.
    std::set<std::pair<std::string, std::string>> told;
    for (int turn = 0; !ended.WaitForNotificationWithTimeout(kWatchPeriod);
         ++turn) {
      // Looking for runs reads the labels of all of a model's workers.
      if (runs.empty() || turn % 8 == 0)
        runs = FindRuns(*server).value_or(std::vector<Query>());
      for (const Query& run : runs) {
        const auto status = Ask<v1::GetRunStatusResponse>(
            run, "GetRunStatus", v1::GetRunStatusRequest());
        if (!status.ok()) continue;
        const std::pair name(run.selector.model(), run.selector.run());
        if (status->state() != v1::RUN_STATE_HUNG) {
          told.erase(name);
          continue;
        }
        if (status->incidents().empty() || !told.insert(name).second) continue;
        const v1::Incident& hang = status->incidents(0);
        Page page(kWidth);
        page.set_command_flags(ConnectionFlags(server_));
        page.AddLine(absl::StrCat("stepscope: ", hang.message()));
        page.AddLine(absl::StrCat("Next: ", hang.action()));
        Say(page);
      }
    }
  }

  // Or else a run whose name is used again would stand as it was left. The
  // server ignores it if steps have come. `status` is as waitpid gives it.
  void ReportFalseStart(int status) const {
    v1::ReportFalseStartRequest request;
    request.set_run(options_.run);
    // As the hooks name a run.
    for (const char* name : {"STEPSCOPE_RUN", "SLURM_JOB_ID"}) {
      if (const char* run = std::getenv(name);
          run != nullptr && request.run().empty())
        request.set_run(run);
    }
    if (request.run().empty()) return;
    *request.mutable_ending() = EndingOf(status);
    const std::unique_ptr<Connection> server = NewConnection(Briefly(server_));
    for (const std::string& model : Models()) {
      request.set_model(model);
      request.set_uptime_us(std::chrono::duration<double, std::micro>(
                                std::chrono::steady_clock::now() - began_)
                                .count());
      v1::ReportFalseStartResponse reply;
      // The verdict names a server that is away.
      std::ignore =
          server->Call("IngestService/ReportFalseStart", request, reply);
    }
  }

  void Conclude(int job_status) {
    Page page(kWidth);
    if (!own_server_) page.set_command_flags(ConnectionFlags(server_));
    const std::unique_ptr<Connection> server = NewConnection(server_);
    const absl::StatusOr<std::vector<Query>> runs = FindRuns(*server);
    absl::Status status = runs.status();
    const bool has_runs = runs.ok() && !runs->empty();
    // Also with a token that may only push, and so finds no run.
    if (!has_runs) ReportFalseStart(job_status);
    if (has_runs) {
      for (const Query& run : *runs) {
        page.AddGap();
        status.Update(DrawVerdict(run, page));
      }
    } else if (runs.ok()) {
      const std::string why =
          absl::StrCat("stepscope: no steps were found. ",
                       notes_.ExplainNoSteps(server_.address));
      for (const std::string_view line : absl::StrSplit(why, '\n'))
        page.AddLine(line);
    }
    page.AddGap();
    if (!status.ok())
      page.AddLine(absl::StrCat("stepscope: no verdict: ", status.message()));
    const bool has_stopped = own_server_ && std::move(*own_server_).Leave();
    if (has_runs && has_stopped) {
      page.AddLine(
          "To see it again at http://127.0.0.1:7421, and for the commands "
          "above:");
    } else if (has_runs && !dashboard_.empty()) {
      page.AddLine(absl::StrCat("The rest is at ", dashboard_));
      if (own_server_)
        page.AddLine("Once this folder's other jobs have ended, open it with:");
    }
    if (has_runs && own_server_)
      page.AddIndented(1, "stepscoped" + ShellFlag("--store", options_.store));
    std::ignore = Print({.remarks = "\n" + page.text()});
  }

 private:
  std::set<std::string> Models() const {
    std::set<std::string> models = notes_.Models(server_.address);
    models.insert(model_);
    return models;
  }

  // By label, since the ranks name the run, and may be on other hosts.
  absl::StatusOr<std::vector<Query>> FindRuns(Connection& server) const {
    std::vector<Query> runs;
    for (const std::string& model : Models()) {
      Query query = {.server = server, .width = kWidth};
      query.selector.set_model(model);
      Query ours = query;
      (*ours.selector.mutable_labels())["launch"] = id_;
      const auto reply =
          AskForRows(ours, "ListRuns", v1::ListRunsRequest(),
                     &v1::ListRunsResponse::mutable_runs, kEveryRow);
      if (absl::IsNotFound(reply.status())) continue;
      RETURN_IF_ERROR(reply.status());
      for (const v1::RunInfo& run : reply->runs()) {
        query.selector.set_run(run.name());
        runs.push_back(query);
      }
    }
    return runs;
  }

  static std::string NewId() {
    std::random_device random;
    return absl::StrCat(absl::Hex(random(), absl::kZeroPad8),
                        absl::Hex(random(), absl::kZeroPad8));
  }

  const RunOptions& options_;
  const std::string model_;
  const std::string id_ = NewId();
  const std::chrono::steady_clock::time_point began_ =
      std::chrono::steady_clock::now();
  const JobNotes notes_;
  ServerOptions server_;
  std::optional<FolderServer> own_server_;
  std::string dashboard_;
};

// Gives the job's status, as waitpid does.
absl::StatusOr<int> Supervise(const Query& query, const RunOptions& options) {
  Job job;
  Launch launch(query, options);
  RETURN_IF_ERROR(launch.FindServer());
  absl::Notification ended;
  std::thread watch([&] { launch.Watch(ended); });
  const absl::StatusOr<int> ran = job.Run(launch.program());
  ended.Notify();
  watch.join();
  const int status = ran.value_or(W_EXITCODE(
      absl::IsNotFound(ran.status()) ? kNoSuchProgram : kCannotRun, 0));
  if (ran.ok()) {
    launch.Conclude(status);
  } else {
    PrintError(ran.status().message());
    launch.ReportFalseStart(status);
  }
  return status;
}

}  // namespace

absl::StatusOr<Output> RunJob(const Query& query, const RunOptions& options) {
  ASSIGN_OR_RETURN(const int status, Supervise(query, options));
  EndAs(status);
}

std::string NameModel(const std::vector<std::string>& command) {
  for (size_t i = 0; i < command.size(); ++i) {
    const std::string& word = command[i];
    const std::filesystem::path path = word;
    if (!word.starts_with('-') &&
        (path.extension() == ".py" || path.extension() == ".sh"))
      return path.stem();
    const bool is_module =
        i > 0 && (command[i - 1] == "-m" || command[i - 1] == "--module");
    // Launchers are modules too, and srun has a -m of its own.
    if (is_module && !word.starts_with("torch.distributed.") &&
        !word.starts_with("accelerate.") && (i > 2 || command[0] != "srun"))
      return word;
  }
  return std::filesystem::path(command.front()).filename();
}

}  // namespace stepscope::cli
