//! `jmadmin send`: one message, or one for each line of standard input.

use std::io::{BufRead, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde_json::json;
use tokio::sync::mpsc;
use waypost_client::{Message, Producer, Value};
use waypost_message_json::parse_property;
use waypost_program::text;
use waypost_program::units::parse_duration;

use super::domain::Domain;
use super::output::{counted, progress, warn};

/// Room for a message of the default `maxMessageSize` in base64.
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Send {
    name: String,
    /// The message [default: one for each line of standard input]
    #[arg(allow_negative_numbers = true)]
    text: Option<String>,
    /// Numbers and true or false keep their type; write KEY:string=5 or KEY:long=5 to choose
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = parse_property)]
    properties: Vec<(String, Value)>,
    /// 0 to 9; higher goes first [default: 4]
    #[arg(long, value_parser = clap::value_parser!(u8).range(..=9))]
    priority: Option<u8>,
    /// It expires after this, such as 90 or 10m
    #[arg(long, visible_alias = "ttl", alias = "time-to-live", value_name = "TIME", value_parser = parse_duration)]
    lifetime: Option<Duration>,
    /// It is delivered no sooner than after this
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// It need not survive a restart
    #[arg(long)]
    non_persistent: bool,
    /// Keep the spaces round lines, and send empty lines too
    #[arg(long)]
    verbatim: bool,
}

/// A line with its number, or why the input ends here.
type Line = Result<(u64, String)>;

impl Send {
    pub async fn run(self, domain: &Domain) -> Result<()> {
        let (connection, address) = domain.connect(&self.name, None).await?;
        let producer = connection.producer(address).await?;
        let count = match &self.text {
            Some(text) => {
                // With --json, text that is no message object is still text, as a script may ask for JSON output.
                let is_json = domain.output.json && text.trim_start().starts_with('{');
                producer
                    .send(self.message(text, is_json)?)
                    .await
                    .map(|()| 1)?
            }
            None => self.send_lines(&producer, domain.output.json).await?,
        };
        connection.close().await?;
        domain.output.done(
            &json!({ "count": count }),
            &format!("sent {} to {}", counted(count, "message"), self.name),
        )
    }

    fn message(&self, text: &str, is_json: bool) -> Result<Message> {
        let mut message: Message = match is_json {
            true => waypost_message_json::from_json(text.as_bytes())
                .context("this is not a message as `receive --json` writes one")?
                .into(),
            false => text.into(),
        };
        for (key, value) in &self.properties {
            message = message.with_property(key, value.clone());
        }
        if self.non_persistent {
            message = message.with_persistence(false);
        }
        message = self
            .priority
            .into_iter()
            .fold(message, Message::with_priority);
        message = self
            .lifetime
            .into_iter()
            .fold(message, Message::with_time_to_live);
        Ok(self.delay.into_iter().fold(message, Message::with_delay))
    }

    /// Sends on while earlier lines are being stored, and stops at the first that fails.
    async fn send_lines(&self, producer: &Producer, is_json: bool) -> Result<u64> {
        let (line_sender, mut lines) = mpsc::channel(16);
        std::thread::spawn(move || {
            if let Err(error) = read_lines(std::io::stdin().lock(), &line_sender) {
                let _ = line_sender.blocking_send(Err(error));
            }
        });
        let (sent, mut receipts) = (progress("sent"), FuturesOrdered::new());
        let (mut failure, mut is_reading, mut trimmed, mut last_sent) = (None, true, 0, 0);
        loop {
            tokio::select! {
                biased;
                Some((number, outcome)) = receipts.next() => match outcome {
                    Ok(()) => {
                        last_sent = number;
                        sent.inc(1);
                    }
                    Err(error) if failure.as_ref().is_none_or(|(first, _)| number < *first) => {
                        failure = Some((number, anyhow!("line {number}: {error}")));
                    }
                    Err(_) => {}
                },
                line = lines.recv(), if is_reading && failure.is_none() => {
                    let Some(line) = line else {
                        is_reading = false;
                        continue;
                    };
                    let sending = async {
                        let (number, line) = line?;
                        let text = if self.verbatim && !is_json { &line } else { line.trim() };
                        trimmed += u64::from(text.len() < line.len() && !is_json);
                        if !text.is_empty() || (self.verbatim && !is_json) {
                            let receipt = async {
                                anyhow::Ok(producer.send_pipelined(self.message(text, is_json)?).await?)
                            };
                            let receipt = receipt.await.with_context(|| format!("line {number}"))?;
                            receipts.push_back(async move { (number, receipt.await) });
                        }
                        anyhow::Ok(())
                    };
                    failure = sending.await.err().map(|error| (u64::MAX, error));
                }
                else => break,
            }
        }
        let count = sent.position();
        drop(sent);
        if trimmed > 0 {
            warn(&format!(
                "spaces were trimmed from {}; --verbatim keeps them",
                counted(trimmed, "line")
            ));
        }
        match failure {
            None => Ok(count),
            Some((_, error)) if count == 0 => bail!("{error:#} (nothing was sent)"),
            Some((_, error)) => bail!(
                "{error:#} ({} went, the last from line {last_sent})",
                counted(count, "message")
            ),
        }
    }
}

/// Passes lines on as they come, however an editor saved them.
fn read_lines(mut input: impl BufRead, lines: &mpsc::Sender<Line>) -> Result<()> {
    // In UTF-16 a newline's byte may be half of another character, so that is decoded whole.
    let is_utf16 = matches!(input.fill_buf()?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let mut number = 0;
    loop {
        let (mut bytes, mut bounded) = (Vec::new(), input.by_ref().take(MAX_LINE_BYTES));
        match if is_utf16 {
            bounded.read_to_end(&mut bytes)
        } else {
            bounded.read_until(b'\n', &mut bytes)
        }? {
            0 => return Ok(()),
            _ if bounded.limit() == 0 => bail!(
                "line {} is longer than 256 MiB; is this text in UTF-8?",
                number + 1
            ),
            _ => {}
        }
        for line in text::decode(&bytes)
            .replace("\r\n", "\n")
            .split_terminator(['\n', '\r'])
        {
            number += 1;
            if line.contains('\0') {
                bail!(
                    "line {number} is not text, or is UTF-16 without a byte-order mark; save it as UTF-8"
                );
            }
            lines.blocking_send(Ok((number, line.to_owned())))?;
        }
    }
}
