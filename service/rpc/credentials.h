#ifndef STEPSCOPE_SERVICE_RPC_CREDENTIALS_H_
#define STEPSCOPE_SERVICE_RPC_CREDENTIALS_H_

#include <memory>

#include "grpcpp/security/server_credentials.h"
#include "service/access/tls_keys.h"

namespace stepscope {

// Each handshake uses the files that `keys` holds at that moment; there is none
// if it is not enabled. The result must outlive the server, and `keys` the
// result.
std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const TlsKeys& keys);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_CREDENTIALS_H_
