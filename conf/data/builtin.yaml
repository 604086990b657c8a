# Table bookings in English, each to be turned into a line of JSON.
dataset: builtin
