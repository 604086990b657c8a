defaults:
  - doctor_keys  # made from the keys that src/commands/doctor.cpp declares
  - _self_
