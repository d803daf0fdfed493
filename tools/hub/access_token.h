// Selects the user's access token, with the precedence of huggingface_hub's get_token.
#pragma once

static constexpr int ACCESS_TOKEN_SIZE = 4096;

// Writes "" if there is no token. Warns on stderr if the account that the user selected is unavailable.
void access_token_read(char token[ACCESS_TOKEN_SIZE]);
