#ifndef STEPSCOPE_DEPLOY_VERSION_VERSION_H_
#define STEPSCOPE_DEPLOY_VERSION_VERSION_H_

#include <string>
#include <string_view>

namespace stepscope {

// What --version prints, such as "stepscoped 0.1.0 (commit 77f7f69...)". Only
// the programs of //deploy:package and :wheel know their commit; others say so.
std::string VersionLine(std::string_view program);

}  // namespace stepscope

#endif  // STEPSCOPE_DEPLOY_VERSION_VERSION_H_
