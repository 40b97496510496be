//! Tables for people and JSON for scripts. What users wrote never reaches a terminal raw.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::Value;
use waypost_program::cli;
use waypost_program::text::escape;

/// How a table shows a field.
#[derive(Clone, Copy)]
pub enum Shown {
    Text,
    Number,
    Size,
    /// The time since a moment in milliseconds.
    Age,
    /// Worked out from the whole row.
    By(fn(&Value) -> String),
}

/// A title, the field's name or JSON pointer, and how to show it.
pub type Column = (&'static str, &'static str, Shown);

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the answer as JSON, or else the sentence.
    pub fn done(self, answer: &Value, sentence: &str) -> Result<()> {
        match self.json {
            true => Ok(cli::print(inert_json(&serde_json::to_string_pretty(
                answer,
            )?))?),
            false => Ok(cli::print(escape(sentence))?),
        }
    }

    /// Prints a JSON array, as it is or as a table.
    pub fn table(self, rows: &Value, columns: &[Column], when_empty: &str) -> Result<()> {
        let Some(rows) = rows
            .as_array()
            .filter(|rows| !self.json && !rows.is_empty())
        else {
            return self.done(rows, when_empty);
        };
        let mut table = Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_header(columns.iter().map(|column| column.0));
        for row in rows {
            table.add_row(
                columns
                    .iter()
                    .map(|column| escape(&cell(row, column)).into_owned()),
            );
        }
        for (column, (_, _, shown)) in table.column_iter_mut().zip(columns) {
            column.set_padding((0, 2));
            if matches!(shown, Shown::Number | Shown::Size | Shown::Age) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Ok(cli::print(table.trim_fmt())?)
    }

    /// Prints the items of one of the API's lists, and warns of brokers that did not contribute.
    pub fn listing(self, listing: &Value, columns: &[Column], when_empty: &str) -> Result<()> {
        for reason in items(&listing["unreachable"]) {
            warn(&format!("the list is incomplete: {}", text(reason)));
        }
        self.table(&listing["items"], columns, when_empty)
    }
}

pub fn warn(sentence: &str) {
    let _ = writeln!(std::io::stderr(), "jmadmin: {}", escape(sentence));
}

/// JSON may hold some characters raw that a terminal obeys.
pub fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        if character >= '\u{7f}' && escape(character.encode_utf8(&mut [0; 4])).starts_with('\\') {
            inert += &format!("\\u{:04x}", u32::from(character));
        } else {
            inert.push(character);
        }
    }
    inert
}

pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// Any JSON as one short line.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Bool(truth) => if *truth { "yes" } else { "no" }.into(),
        Value::Number(number) => number.to_string(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(" "),
        Value::Object(object) => {
            let plain = |value: &Value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from)
            };
            let pairs = object
                .iter()
                .map(|(key, value)| format!("{key}={}", plain(value)));
            pairs.collect::<Vec<_>>().join(" ")
        }
    }
}

/// Such as `1 message` or `3 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn cell(row: &Value, (_, field, shown): &Column) -> String {
    let value = row
        .get(field)
        .or(row.pointer(field))
        .unwrap_or(&Value::Null);
    match (shown, value.as_u64()) {
        (Shown::By(describe), _) => describe(row),
        (Shown::Size, Some(bytes)) => HumanBytes(bytes).to_string(),
        (Shown::Age, Some(millis)) => {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            match now.saturating_sub(Duration::from_millis(millis)).as_secs() {
                seconds @ ..120 => format!("{seconds}s"),
                seconds @ ..7200 => format!("{}m", seconds / 60),
                seconds @ ..172_800 => format!("{}h", seconds / 3600),
                seconds => format!("{}d", seconds / 86_400),
            }
        }
        _ => text(value),
    }
}

/// Shows on a terminal that work goes on, with a count once there is one. It vanishes when dropped.
pub fn progress(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {count} [{elapsed}]");
    let style = style
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .with_key(
            "count",
            |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
                if state.pos() > 0 {
                    let _ = write!(out, "{}", indicatif::HumanCount(state.pos()));
                }
            },
        );
    let bar = ProgressBar::new_spinner()
        .with_style(style)
        .with_message(doing);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
