#pragma once

#include "base/json_fwd.h"

namespace braid::inference {

// Returns a JSON Schema as XGrammar should read it. XGrammar ignores what it cannot enforce, so a keyword that would
// not hold is a FieldError here, which names `field` and the place in the schema.
Json enforceable_schema(const Json& schema, const std::string& field);

// Reads OpenAI's response_format, or a bare JSON Schema. Returns the enforceable schema, or null for plain text.
Json schema_of_response_format(const Json& format);

}  // namespace braid::inference
