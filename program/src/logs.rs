//! Logs on stderr, one line an event whatever users' text they quote.

use std::sync::OnceLock;

use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::text::escape;

/// How log lines are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// Starts logging; later calls do nothing. `verbose` adds Waypost's debug and trace events.
pub fn init(format: LogFormat, verbose: bool) {
    if FORMAT.set(format).is_err() {
        return;
    }
    // Libraries stay quiet even when verbose: their traces can quote credentials.
    let own_level = if verbose { Level::TRACE } else { Level::INFO };
    let own = [
        "waypost", "jmserv", "jmadmin", "nameserv", "osagent", "osfind", "audit",
    ];
    let filter = Targets::new()
        .with_default(Level::WARN)
        .with_targets(own.map(|name| (name, own_level)));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => {
            let fields = debug_fn(|writer, field, value| {
                if field.name() != "message" {
                    write!(writer, "{field}=")?;
                }
                writer.write_str(&escape(&format!("{value:?}")))
            });
            lines
                .with_target(false)
                .fmt_fields(fields.delimited(" "))
                .boxed()
        }
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(filter),
    );
}

pub(crate) fn are_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}
