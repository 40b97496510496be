//! Finds the broker for a benchmark, and prints its report.

use anyhow::Result;
use waypost_program::cli;

use super::domain::Domain;
use super::output::progress;
use crate::bench::{self, Args};

pub async fn run(mut args: Args, domain: &Domain) -> Result<()> {
    let factory;
    (factory, args.address) = match &args.url {
        Some(url) => (domain.factory_at(url), args.address),
        None => domain.factory(&args.address).await?,
    };
    let report = bench::run(args, factory, progress("connecting")).await?;
    match domain.output.json {
        true => domain.output.done(&report.json, ""),
        false => Ok(cli::print(report.lines.join("\n"))?),
    }
}
