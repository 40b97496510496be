//! A broker's decisions, without I/O.
