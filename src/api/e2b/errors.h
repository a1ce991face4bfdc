// An error as E2B's clients expect it. A platform fault says so in its message.
#pragma once

#include "api/route.h"

namespace dsec::api::e2b {

enum class Face { control, health, files, rpc, stream };

// The SDKs look for its words to tell a sandbox that has ended from one that they cannot reach.
Failure sandbox_not_found(std::string_view id, std::string_view reason);

// {code, message}, of the Connect protocol.
json::object rpc_error(const Error& error);

// {code, message}, with the status as its code.
json::object plain_error(const Error& error, Face face);

std::pair<http::Head, std::string> render_for(Face face, const Error& error);

}  // namespace dsec::api::e2b
