// What a job's Python processes on this host tell `stepscope run`. They append
// lines to a file, with tabs between the words:
//   python                 one has started that has the package
//   imported FRAMEWORK
//   model MODEL SERVER     a hook was made
//   problem TEXT
#ifndef STEPSCOPE_CLIENT_CLI_RUN_NOTES_H_
#define STEPSCOPE_CLIENT_CLI_RUN_NOTES_H_

#include <set>
#include <string>
#include <string_view>

namespace stepscope::cli {

class JobNotes {
 public:
  JobNotes();
  JobNotes(const JobNotes&) = delete;
  ~JobNotes();

  // Empty if no file could be made. Only explanations are lost with it.
  const std::string& path() const { return path_; }

  // Those for which a hook pushes to `server`.
  std::set<std::string> Models(std::string_view server) const;

  // Why no step has reached `server`, and what to do, in lines. Those that
  // begin with a space are code.
  std::string ExplainNoSteps(std::string_view server) const;

 private:
  std::string path_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RUN_NOTES_H_
