//! What Waypost's programs share: flags, logs, listeners, text files, HTTP and TLS.
