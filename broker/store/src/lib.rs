//! A broker's store, on SQLite or PostgreSQL.
