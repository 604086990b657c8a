# The keys of every command that can run on several ranks.
distributed:
  timeout_seconds: 300  # a rank that dies, hangs or is cut off ends the job within this time
