//! The broker jmserv.
