//! AMQP 1.0 types and state machines, without I/O.
