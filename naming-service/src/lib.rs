//! The naming service nameserv, its HTTP API and its client.
