#pragma once

#include <string>

#include "commands/doctor.h"

namespace burnish {

std::string describe(const DoctorResult& result);

}  // namespace burnish
