//! The tools jmadmin and osfind.

pub mod jmadmin;
