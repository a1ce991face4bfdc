// The heads of the HTTP messages that the gateway passes on. It writes each anew, so that no
// server can read one otherwise than the gateway did.
#pragma once

#include "http/parser.h"

namespace dsec::network {

void remove_header(http::Fields& headers, std::string_view name);
void set_header(http::Fields& headers, std::string_view name, std::string_view value);

bool is_chunked(const http::MessageHead& head);
bool wants_upgrade(const http::MessageHead& head);

// Those that are not about one connection, or about the body's framing.
http::Fields end_to_end_headers(const http::Fields& headers);

// For a request whose answer is recorded: drops what differs between two runs of one program, or
// would let the server send less than all, and sorts the rest.
void make_repeatable(http::Fields& headers);

Result<std::string> format_head(std::string_view first_line, const http::Fields& headers);
std::string status_line(unsigned status);

// A target's path as some server may read it: decoded, in lower case, with single slashes and one
// at its end. Nothing if it has a dot segment that leads up.
std::optional<std::string> plain_path(std::string_view target);

}  // namespace dsec::network
