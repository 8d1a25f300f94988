#pragma once

#include "config/settings.h"

namespace braid::config {

// A session takes the options of `train` that describe the model, the format of rows, the optimizer and the layout.
// Its caller's loop decides the rest: the data, the loss, the schedule, and when to evaluate and save.
bool session_takes(const Option& option);

// Throws an InputError that names every option that is set, and that a session does not take.
void check_session_options(const Settings& settings);

}  // namespace braid::config
