#pragma once

#include "core/json_fwd.h"
#include "data/row.h"

namespace braid {

// Tells a row's shape by its fields. A field that would change what is trained is honoured or refused; others, such as
// an id, are ignored. An InputError names the field.
Row recognise_row(Json row);

}  // namespace braid
