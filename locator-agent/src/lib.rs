//! The UDP locator osagent, its datagrams and their client.
