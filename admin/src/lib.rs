//! The tools jmadmin and osfind.
