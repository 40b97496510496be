//! Finds the broker for a benchmark, and prints its report.

use anyhow::Result;
use waypost_client::{Credentials, Options};
use waypost_naming_service::Name;
use waypost_program::cli;

use super::domain::Domain;
use super::output::progress;
use crate::bench::{self, Args};

pub async fn run(args: Args, domain: &Domain) -> Result<()> {
    let url = match &args.url {
        Some(url) => url.clone(),
        None => brokers_for(&args.address, domain).await?,
    };
    let mut options = Options::default();
    options.tls_ca = domain.flags.ca.clone().or(options.tls_ca);
    options.credentials = domain
        .login
        .as_ref()
        .map(|(user, password)| Credentials::new(user, password));
    let report = bench::run(args, url, options, progress("connecting")).await?;
    match domain.output.json {
        true => domain.output.done(&report.json, ""),
        false => Ok(cli::print(report.lines.join("\n"))?),
    }
}

/// The destination's home if it has one, so that no gateway is measured by accident.
async fn brokers_for(address: &str, domain: &Domain) -> Result<String> {
    domain.hint(address);
    let domain_name = domain.name().await?;
    let bound = match address.contains("/MQueues/") {
        true => address.parse()?,
        false => Name::new([domain_name, "MQueues", address])?,
    };
    let mut endpoints = domain
        .naming
        .resolve_now(&bound)
        .await
        .map(|entry| entry.endpoints)
        .unwrap_or_default();
    if endpoints.is_empty() {
        let servers = domain
            .naming
            .list(&Name::new([domain_name, "Servers"])?)
            .await?;
        endpoints.extend(
            servers
                .into_iter()
                .flat_map(|server| server.entry.endpoints),
        );
    }
    anyhow::ensure!(
        !endpoints.is_empty(),
        "no broker of `{domain_name}` is running; start one, or give --url"
    );
    Ok(endpoints.join(","))
}
