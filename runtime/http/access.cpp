#include "runtime/http/access.h"

#include <arpa/inet.h>
#include <strings.h>

#include <algorithm>

#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

std::optional<std::string> token_variable(const char* name) {
  std::optional<std::string> token = environment_variable(name);
  if (token &&
      !std::ranges::all_of(*token, [](char c) { return c > ' ' && c <= '~' && c != '%'; })) {
    throw InputError(name,
                     " has a space, a line end, a % or a letter outside ASCII, which a header "
                     "cannot carry as it is. ",
                     "Make one with: openssl rand -hex 16");
  }
  return token;
}

// A constant-time comparison.
bool is_token(std::string_view given, const std::optional<std::string>& token) {
  if (!token || given.size() != token->size()) return false;
  int difference = 0;
  for (size_t i = 0; i < given.size(); ++i) difference |= given[i] ^ (*token)[i];
  return difference == 0;
}

std::string bearer_token(const std::string& authorization) {
  const std::string scheme = "Bearer ";
  if (strncasecmp(authorization.c_str(), scheme.c_str(), scheme.size()) != 0) return "";
  return authorization.substr(scheme.size());
}

bool is_cross_site(const HeaderGetter& header) {
  // Behind a proxy the two hosts may differ, so Sec-Fetch-Site takes precedence.
  if (const std::string site = header("Sec-Fetch-Site"); !site.empty())
    return site != "same-origin";
  const std::string origin = header("Origin");
  return !origin.empty() && !origin.ends_with("://" + header("Host"));
}

bool is_local_name(std::string host, const std::string& own_host) {
  if (const size_t colon = host.rfind(':'); colon != std::string::npos && !host.ends_with(']'))
    host.erase(colon);
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1)
    return host.starts_with("127.") || host == "0.0.0.0";
  return host.empty() || host == "[::1]" || strcasecmp(host.c_str(), "localhost") == 0 ||
         strcasecmp(host.c_str(), own_host.c_str()) == 0;
}

}  // namespace

AuthTokens AuthTokens::from_environment() {
  return {token_variable("BRAID_TOKEN"), token_variable("BRAID_READ_TOKEN")};
}

bool is_from_browser(const HeaderGetter& header) {
  return header("User-Agent").starts_with("Mozilla/") || !header("Sec-Fetch-Site").empty() ||
         !header("Origin").empty() || !header("Referer").empty() ||
         header("Accept").find("text/html") != std::string::npos;
}

std::optional<HttpError> access_error(const HeaderGetter& header, bool mutates,
                                      const AuthTokens& tokens, const std::string& own_host) {
  if (mutates && is_cross_site(header)) {
    return HttpError{403, "a page on another site may not ask for this"};
  }
  if (!tokens.any()) {
    // DNS rebinding: another site can point its name at loopback, but Host then has that name.
    if (is_local_name(header("Host"), own_host)) return {};
    return HttpError{403, "ask for this server as localhost, or start it with BRAID_TOKEN"};
  }
  const std::string token = bearer_token(header("Authorization"));
  if (is_token(token, tokens.full)) return {};
  if (!is_token(token, tokens.read_only))
    return HttpError{401, "send this server's token, as Authorization: Bearer TOKEN"};
  if (!mutates) return {};
  return HttpError{403, tokens.full ? "this token may only read"
                                    : "this token may only read, and the server was started "
                                      "without a BRAID_TOKEN that could do more"};
}

}  // namespace braid
