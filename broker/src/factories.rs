//! Named connection factories.
//!
//! Every server stores every factory, so its policy holds while the naming service is down. The
//! naming service carries changes between servers as versioned records, of which the newest wins.
//! A deleted factory keeps its record, or a server that was down would bring it back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use waypost_engine::{FactoryPolicy, Input, MAX_NAME_BYTES, TransactionPolicy};
use waypost_naming_service::{Condition, Entry, ErrorKind, Kind, Name, Operation};

use crate::{Broker, Error};

const DOCUMENT: &str = "factories";
/// No destination can have this name.
const LOCK: &str = "$temp.factories";
const RECORDS_CONTEXT: &str = "Factories";
const MAX_FACTORIES: usize = 1000;
const KEYS: &str = "clientId, template, implicitCreation, ignoreDuplicates, acknowledge, transactions, \
                    failover, prefetch and listenerThreads";

/// As clients find them in the naming service; what is unset is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FactorySettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    implicit_creation: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ignore_duplicates: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acknowledge: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transactions: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failover: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefetch: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    listener_threads: Option<u32>,
}

impl FactorySettings {
    /// An empty value unsets.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let given = Some(value.trim()).filter(|value| !value.is_empty());
        let wrong =
            |wanted: &str| Error::Invalid(format!("`{key}={value}` will not do; give {wanted}"));
        let switch = || {
            given
                .map(|text| text.to_lowercase().parse())
                .transpose()
                .map_err(|_| wrong("true or false"))
        };
        let number = |least: u32, most: u32| {
            let parse = |text: &str| {
                text.parse()
                    .ok()
                    .filter(|number| (least..=most).contains(number))
            };
            given
                .map(|text| {
                    parse(text).ok_or_else(|| wrong(&format!("a number from {least} to {most}")))
                })
                .transpose()
        };
        let name = || match given {
            Some(text) if text.len() > MAX_NAME_BYTES => {
                Err(wrong(&format!("at most {MAX_NAME_BYTES} bytes")))
            }
            _ => Ok(given.map(String::from)),
        };
        match key.trim().to_lowercase().as_str() {
            "clientid" => self.client_id = name()?,
            "template" => self.template = name()?,
            "implicitcreation" => self.implicit_creation = switch()?,
            "ignoreduplicates" => self.ignore_duplicates = switch()?,
            "acknowledge" => self.acknowledge = switch()?,
            "failover" => self.failover = switch()?,
            "prefetch" => self.prefetch = number(0, 1_000_000)?,
            "listenerthreads" => self.listener_threads = number(1, 1024)?,
            "transactions" => match given {
                None | Some("allowed" | "required" | "refused") => self.transactions = name()?,
                Some(_) => return Err(wrong("allowed, required or refused")),
            },
            _ => {
                return Err(Error::Invalid(format!(
                    "`{key}` is not a factory's setting; they are {KEYS}"
                )));
            }
        }
        Ok(())
    }

    fn policy(self) -> FactoryPolicy {
        FactoryPolicy {
            client_id: self.client_id,
            template: self.template,
            implicit_creation: self.implicit_creation,
            ignore_duplicates: self.ignore_duplicates.unwrap_or(true),
            acknowledge: self.acknowledge.unwrap_or(true),
            transactions: match self.transactions.as_deref() {
                Some("required") => TransactionPolicy::Required,
                Some("refused") => TransactionPolicy::Refused,
                _ => TransactionPolicy::Allowed,
            },
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u64,
    /// `None` once deleted.
    settings: Option<FactorySettings>,
}

type Records = BTreeMap<String, Record>;

/// With the document's version.
async fn records(broker: &Broker) -> Result<(Records, Option<u64>), Error> {
    let Some(document) = broker.store().document(DOCUMENT).await? else {
        return Ok((Records::new(), None));
    };
    let records = serde_json::from_value(document.value).map_err(|error| {
        Error::Refused(format!(
            "the store's factories cannot be read ({error}); restore a backup"
        ))
    })?;
    Ok((records, Some(document.version)))
}

pub(crate) async fn stored(broker: &Broker) -> Result<BTreeMap<String, FactorySettings>, Error> {
    let records = records(broker).await?.0.into_iter();
    Ok(records
        .filter_map(|(name, record)| Some((name, record.settings?)))
        .collect())
}

/// Gives the engine the stored policies, then keeps them current in the background.
pub(crate) async fn start(broker: &Broker) -> Result<(), Error> {
    enforce(broker).await?;
    let (mut watch, watcher) = (
        broker.naming().watch(records_context(broker)?),
        broker.clone(),
    );
    broker.spawn(async move {
        loop {
            watch.next().await;
            while let Err(error) = synchronise(&watcher).await {
                tracing::debug!("factories are not up to date yet: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    });
    Ok(())
}

async fn enforce(broker: &Broker) -> Result<(), Error> {
    let policies = stored(broker)
        .await?
        .into_iter()
        .map(|(name, settings)| (name, settings.policy()));
    broker
        .engine()
        .send(Input::Factories(policies.collect()))
        .await;
    Ok(())
}

fn records_context(broker: &Broker) -> Result<Name, Error> {
    Ok(Name::new([
        broker.config().domain.as_str(),
        RECORDS_CONTEXT,
    ])?)
}

/// Creates, replaces or, with `None`, deletes a factory.
pub(crate) async fn write(
    broker: &Broker,
    name: &str,
    settings: Option<FactorySettings>,
) -> Result<(), Error> {
    let server = broker.settings();
    let reserved = [
        &server.factory_name,
        &server.queues_context,
        &server.clients_context,
    ];
    let contexts = ["Servers", "Subscriptions", "Registered", RECORDS_CONTEXT];
    if reserved.iter().any(|other| *other == name) || contexts.contains(&name) {
        return Err(Error::Taken(format!(
            "the name `{name}` is the domain's own; choose another for the factory"
        )));
    }
    match broker
        .naming()
        .resolve_now(&Name::new([&broker.config().domain, name])?)
        .await
    {
        Ok(entry) if entry.kind != Kind::Factory => {
            return Err(Error::Taken(format!(
                "`{name}` is a {} already; choose another name for the factory",
                entry.kind
            )));
        }
        Err(error) if error.kind != ErrorKind::NotFound => return Err(error.into()),
        _ => {}
    }
    synchronise(broker).await?;
    let existing = stored(broker).await?;
    if existing.len() >= MAX_FACTORIES && !existing.contains_key(name) {
        return Err(Error::Refused(format!(
            "a domain has at most {MAX_FACTORIES} factories; delete one first"
        )));
    }
    // By the clock too, so that it also beats a version that only a stopped server has.
    let previous = records(broker)
        .await?
        .0
        .get(name)
        .map_or(0, |record| record.version);
    let record = Record {
        version: broker.engine().now().wall.max(previous + 1),
        settings,
    };
    merge_into_store(broker, &Records::from([(name.to_owned(), record)])).await?;
    synchronise(broker).await
}

/// Answers with the records that are stored then.
async fn merge_into_store(broker: &Broker, news: &Records) -> Result<Records, Error> {
    loop {
        let (before, version) = records(broker).await?;
        let mut merged = before.clone();
        let is_newer = |(name, new): &(&String, &Record)| {
            before
                .get(*name)
                .is_none_or(|old| old.version < new.version)
        };
        merged.extend(
            news.iter()
                .filter(is_newer)
                .map(|(name, new)| (name.clone(), new.clone())),
        );
        if merged == before
            || broker
                .store()
                .swap_document(DOCUMENT, version, Some(json!(merged)))
                .await?
        {
            return Ok(merged);
        }
    }
}

/// Brings the store, the engine and the naming service to the newest version of every factory.
pub(crate) async fn synchronise(broker: &Broker) -> Result<(), Error> {
    let _alone = broker.directory().lock(LOCK).await;
    let context = records_context(broker)?;
    let bindings = match broker.naming().list(&context).await {
        Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
        bindings => bindings?,
    };
    let published = bindings.into_iter().filter_map(|binding| {
        Some((
            binding.name,
            serde_json::from_value(binding.entry.settings).ok()?,
        ))
    });
    let published: Records = published.collect();
    let merged = merge_into_store(broker, &published).await?;
    enforce(broker).await?;
    let mut operations = Vec::new();
    for (name, record) in merged
        .iter()
        .filter(|(name, record)| published.get(*name) != Some(record))
    {
        let (public, condition) = (
            Name::new([&broker.config().domain, name])?,
            Condition::Older(record.version),
        );
        operations.push(match &record.settings {
            Some(settings) => {
                let entry = Entry::factory(json!(settings)).with_version(record.version);
                Operation::Rebind {
                    name: public,
                    entry,
                    condition: condition.clone(),
                }
            }
            None => Operation::Unbind {
                name: public,
                condition: condition.clone(),
            },
        });
        let entry = Entry::new(Kind::Object)
            .with_settings(json!(record))
            .with_version(record.version);
        operations.push(Operation::Rebind {
            name: context.child(name)?,
            entry,
            condition,
        });
    }
    // An operation fails when another server has published something newer, which the watch brings.
    broker.naming().apply(operations).await?;
    Ok(())
}
