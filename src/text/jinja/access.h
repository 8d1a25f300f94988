#pragma once

#include "text/jinja/value.h"

// Attribute, item and slice access. A missing member is undefined, and access on an undefined value is an error.
namespace braid::text::jinja {

// `object.name` prefers a method to an item of that name, and `object[key]` prefers the item.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);

// `object[start:stop:step]`, where any of the three may be none.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace braid::text::jinja
