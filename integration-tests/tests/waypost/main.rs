//! Waypost's real programs, a module to a subject.

mod harness;
mod locator;
