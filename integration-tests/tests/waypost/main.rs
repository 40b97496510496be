//! Waypost's real programs, a module to a subject.

mod bad_input;
mod getting_started;
mod harness;
mod locator;
mod main_job;
mod operating;
mod security;
mod starting;
