defaults:
  - report_keys  # made from the keys that src/commands/report.cpp declares
  - _self_
