# Table bookings, each with a good answer in JSON or a bad one in prose.
dataset: builtin_marked
