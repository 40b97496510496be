//! The Rust client for Waypost.
