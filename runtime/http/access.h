#pragma once

#include <functional>
#include <optional>
#include <string>

// HTTP access control: bearer tokens, and defences against CSRF and DNS rebinding.
namespace braid {

struct AuthTokens {
  std::optional<std::string> full;
  std::optional<std::string> read_only;

  // BRAID_TOKEN and BRAID_READ_TOKEN. Throws InputError for one that no header could carry.
  static AuthTokens from_environment();

  bool any() const { return full || read_only; }
};

// A request's header by name, or an empty string.
using HeaderGetter = std::function<std::string(const char*)>;

struct HttpError {
  int status;
  std::string reason;
};

// Whether a browser sent it, by headers that no page can remove.
bool is_from_browser(const HeaderGetter& header);

// Why the request is refused, if it is. If a token is set, every request needs one. If not
// (loopback only), the Host header must be a loopback name or `own_host`.
std::optional<HttpError> access_error(const HeaderGetter& header, bool mutates,
                                      const AuthTokens& tokens, const std::string& own_host);

}  // namespace braid
