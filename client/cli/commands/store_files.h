// What `backup` knows of the files of a server's SQLite store.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_STORE_FILES_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_STORE_FILES_H_

#include <filesystem>
#include <string>
#include <vector>

namespace stepscope::cli {

// Whether `path` is, leads to or would become a file of a store that a server
// has used. A backup that none has opened is no store, whatever its name.
bool IsPartOfAStore(const std::filesystem::path& path);

// A phrase for each damaged thing that a backup says it lacks.
std::vector<std::string> ReadLeftOut(const std::filesystem::path& backup);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_STORE_FILES_H_
