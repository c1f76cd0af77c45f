#ifndef STEPSCOPE_CLIENT_CPP_CREDENTIALS_H_
#define STEPSCOPE_CLIENT_CPP_CREDENTIALS_H_

#include <string>

namespace stepscope {

// How a client and its server prove themselves to each other. What is left
// unset comes from the variable of its name: STEPSCOPE_TOKEN,
// STEPSCOPE_TLS_CA and so on. Files are read anew for each connection, so they
// can be replaced while a job runs.
struct Credentials {
  // A bearer token, or else a file that holds one.
  std::string token;
  std::string token_file;

  // Each of the PEM files below turns this on too.
  bool tls = false;
  // Who may have signed the server's certificate; else the system's roots.
  std::string tls_ca;
  // For mutual TLS.
  std::string tls_client_cert;
  std::string tls_client_key;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CLIENT_CPP_CREDENTIALS_H_
