#pragma once

#include <functional>
#include <optional>
#include <string>

// Who may ask a server what.
namespace braid {

struct Tokens {
  std::optional<std::string> full;
  std::optional<std::string> read_only;

  // BRAID_TOKEN and BRAID_READ_TOKEN. Throws InputError for one that no header could carry.
  static Tokens from_environment();

  bool any() const { return full || read_only; }
};

// A request's header by name, or an empty string.
using HeaderOf = std::function<std::string(const char*)>;

struct Refusal {
  int status;
  std::string reason;
};

// Whether a browser sent it, by headers that no page can remove.
bool is_from_browser(const HeaderOf& header);

class Access {
 public:
  // With a token, every request needs one. Without, which is for loopback alone, requests must name
  // this machine as loopback or as `host`.
  Access(Tokens tokens, std::string host);

  std::optional<Refusal> check(const HeaderOf& header, bool changes) const;

 private:
  bool is_local_name(std::string host) const;

  Tokens tokens_;
  std::string host_;
};

}  // namespace braid
