// HTTP/1.1 on one connection. Only this includes cpp-httplib, which parses and
// writes the messages. Its own server is not used: that lets a few idle clients
// hold every thread, and times each read by itself.
#ifndef STEPSCOPE_SERVICE_HTTP_SESSION_H_
#define STEPSCOPE_SERVICE_HTTP_SESSION_H_

#include <openssl/types.h>

#include "absl/time/time.h"
#include "service/http/connections.h"
#include "service/http/message.h"

namespace stepscope {

// Answers requests until the connection ends. `tls` may be null. `timeout` is
// for each of waiting, receiving, answering and sending.
void ServeConnection(HttpConnections::Connection& connection, SSL_CTX* tls,
                     absl::Duration timeout, const HttpHandler& handler);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_SESSION_H_
