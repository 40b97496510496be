//! The tools jmadmin and osfind.

mod bench;
pub mod jmadmin;
