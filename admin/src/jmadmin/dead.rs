//! Looking at messages where they lie, and dealing with dead ones.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use waypost_program::http_client::Method;

use super::domain::{Call, Domain};
use super::output::{Shown, counted, items, progress, text, warn};

/// How many dead messages one request moves, and so how often the progress moves.
const BATCH: u64 = 2000;
const PREVIEW_CHARACTERS: usize = 60;

#[derive(clap::Args)]
pub struct Filters {
    /// Only dead messages that came from this destination
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,
    /// Only messages that this JMS selector matches
    #[arg(long)]
    selector: Option<String>,
    /// At most this many [default: 100 when listing, else all]
    #[arg(long, visible_alias = "count", alias = "limit", value_name = "N")]
    max_messages: Option<u64>,
}

impl Filters {
    fn on<'a>(&self, call: Call<'a>) -> Call<'a> {
        call.optional("origin", self.origin.as_ref())
            .optional("selector", self.selector.as_ref())
    }

    async fn list(&self, domain: &Domain, call: Call<'_>) -> Result<Value> {
        let call = self.on(call).optional("limit", self.max_messages);
        let listing = call
            .optional("maxBodyBytes", (!domain.output.json).then_some(1024))
            .send()
            .await?;
        if listing["more"] == true
            && self.max_messages != Some(items(&listing["items"]).len() as u64)
        {
            warn("there are more; raise --max-messages, or narrow the list with --selector");
        }
        Ok(listing)
    }
}

fn preview(message: &Value) -> String {
    let body = match text(&message["bodyType"]).as_str() {
        "text" | "map" | "stream" | "value" => text(&message["body"]),
        other => format!("({other})"),
    };
    match body.char_indices().nth(PREVIEW_CHARACTERS) {
        Some((end, _)) => format!("{}…", &body[..end]),
        None => body,
    }
}

#[derive(clap::Args)]
pub struct Browse {
    name: String,
    #[command(flatten)]
    filters: Filters,
}

impl Browse {
    pub async fn run(self, domain: &Domain) -> Result<()> {
        domain.hint(&self.name);
        let listing = self
            .filters
            .list(
                domain,
                domain.get(&["destinations", &self.name, "messages"]),
            )
            .await?;
        let columns = [
            ("AGE", "timestamp", Shown::Age),
            ("PRIORITY", "priority", Shown::Number),
            ("PROPERTIES", "properties", Shown::Text),
            ("BODY", "", Shown::By(preview)),
        ];
        domain.output.listing(&listing, &columns, "no messages")
    }
}

#[derive(clap::Subcommand)]
pub enum Dead {
    /// Show dead messages, with where they came from and why
    List(Choice),
    /// Send them back to where they failed, atomically and with a clean record
    Resend(Action),
    /// Remove them for good
    Delete(Action),
}

#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    filters: Filters,
    /// Only this server's dead queue [default: every server's]
    #[arg(long)]
    server: Option<String>,
    /// A queue that the setting `deadQueue` names, instead of the servers' own
    #[arg(long, value_name = "NAME", conflicts_with = "server")]
    queue: Option<String>,
}

#[derive(clap::Args)]
pub struct Action {
    #[command(flatten)]
    choice: Choice,
    /// Only say how many there are
    #[arg(long)]
    dry_run: bool,
}

impl Choice {
    fn on<'a>(&self, call: Call<'a>) -> Call<'a> {
        call.optional("server", self.server.as_ref())
            .optional("queue", self.queue.as_ref())
    }
}

impl Dead {
    pub async fn run(self, domain: &Domain) -> Result<()> {
        match self {
            Self::Resend(action) => action.run(domain, "resend", "resent").await,
            Self::Delete(action) => action.run(domain, "delete", "deleted").await,
            Self::List(choice) => {
                let listing = choice
                    .filters
                    .list(domain, choice.on(domain.get(&["dead"])))
                    .await?;
                let columns = [
                    ("ORIGIN", "origin", Shown::Text),
                    ("REASON", "reason", Shown::Text),
                    ("SERVER", "server", Shown::Text),
                    ("DEAD FOR", "time", Shown::Age),
                    ("BODY", "", Shown::By(|row| preview(&row["message"]))),
                ];
                domain
                    .output
                    .listing(&listing, &columns, "no dead messages")
            }
        }
    }
}

impl Action {
    async fn run(self, domain: &Domain, verb: &str, done: &str) -> Result<()> {
        let Self { choice, dry_run } = self;
        let wanted = choice.filters.max_messages.unwrap_or(u64::MAX);
        let (working, mut until) = (progress("working"), None);
        let problems = loop {
            let limit = if dry_run {
                wanted
            } else {
                BATCH.min(wanted - working.position())
            };
            let call = choice
                .filters
                .on(choice.on(domain.call(Method::POST, &["dead", verb])));
            let answer = call
                .query("limit", limit)
                .query("dryRun", dry_run)
                .optional("until", until)
                .send()
                .await?;
            let count = answer["count"].as_u64().unwrap_or(0);
            // A message that dies again meanwhile is not resent again.
            until = answer["until"].as_u64();
            working.inc(count);
            if dry_run || count < BATCH || working.position() >= wanted {
                break items(&answer["problems"])
                    .iter()
                    .map(text)
                    .collect::<Vec<_>>();
            }
        };
        let count = working.position();
        drop(working);
        let done = if dry_run {
            &format!("would {verb}")
        } else {
            done
        };
        let answer = json!({ "count": count, "dryRun": dry_run, "problems": problems });
        domain
            .output
            .done(&answer, &format!("{done} {}", counted(count, "message")))?;
        if !problems.is_empty() {
            bail!("some were left: {}", problems.join("; "));
        }
        Ok(())
    }
}
