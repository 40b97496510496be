//! Keeps users and grants the same in this server's store, the naming service and the engine.
//!
//! The naming service only carries them between brokers. Nothing is ever concluded from a record's
//! absence there, so rights stay as they were when it is down or empty.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::json;
use waypost_engine::{Command, Engine, Input};
use waypost_naming_service::{Binding, Condition, Entry, ErrorKind, Kind, Name, Operation};
use waypost_settings::SAMPLE_ADMIN_PASSWORD;

use super::password::Verifier;
use super::policy::{ADMIN, admin_user};
use super::records::{Fact, Record, Records, merge, user_key};
use super::{Policy, locked};
use crate::{Broker, Error};

const DOCUMENT: &str = "security/records";
const CONTEXT: &str = "Security";
const SIGNING_PURPOSE: &str = "security record";
const MAX_RECORDS: usize = 20_000;
/// The least time between two exchanges that others cause.
const PAUSE: Duration = Duration::from_millis(300);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ledger {
    records: Records,
    /// Of `adminPwd` at the last start that had one, by which a change to the setting is noticed.
    configured_admin: Option<Verifier>,
    /// Whether the naming service has had its chance to bring the domain's users.
    #[serde(skip)]
    is_settled: bool,
}

/// Puts the stored users and grants in force. The rest is for when the broker has joined its domain,
/// or gone on without: it takes in the domain's, and keeps doing so.
pub(crate) async fn begin(
    broker: &Broker,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
    let mut ledger = broker.security().ledger.lock().await;
    if let Some(document) = broker.store().document(DOCUMENT).await? {
        *ledger = read(document.value)?;
    }
    if let Some(password) = &broker.security().admin_password {
        ledger.configure_admin(password);
        ledger.save(broker).await?;
    }
    ledger.enforce(broker).await;
    Ok(settle(broker.clone()))
}

async fn settle(broker: Broker) -> anyhow::Result<()> {
    let security = broker.security();
    let mut ledger = security.ledger.lock().await;
    if broker.directory().naming_trouble().is_none() {
        match ledger.exchange(&broker).await {
            Err(Error::Unavailable(why)) => {
                tracing::warn!("starting with the users and roles that were stored: {why}")
            }
            outcome => outcome?,
        }
    }
    ledger.is_settled = true;
    ledger.enforce(&broker).await;
    ensure!(
        !security.is_exposed || !security.policy().users.is_empty(),
        "listening beyond loopback needs users, and this domain has none; set adminPwdFile (`jmadmin secure` makes one), or pass --insecure to let anyone in"
    );
    broker.spawn(follow(broker.clone(), context(&broker)?));
    Ok(())
}

async fn follow(broker: Broker, context: Name) {
    let mut watch = broker.naming().watch(context);
    loop {
        watch.next().await;
        loop {
            let Err(error) = catch_up(&broker).await else {
                break;
            };
            tracing::debug!("users and roles are not exchanged yet: {error}");
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Takes in what other brokers have changed.
pub(crate) async fn catch_up(broker: &Broker) -> Result<(), Error> {
    broker.security().ledger.lock().await.exchange(broker).await
}

/// Changes one record for the whole domain. `decide` sees the latest users and grants.
pub(super) async fn change(
    broker: &Broker,
    key: &str,
    decide: impl FnOnce(&Policy) -> Result<Fact, Error>,
) -> Result<(), Error> {
    let mut ledger = broker.security().ledger.lock().await;
    ledger.exchange(broker).await?;
    let previous = ledger.records.get(key);
    let record = Record::after(previous, decide(&broker.security().policy())?);
    if previous.is_none() && ledger.records.len() >= MAX_RECORDS {
        return Err(Error::Refused(format!(
            "the domain has had {MAX_RECORDS} users and grants, its limit; reuse a name, or grant on patterns"
        )));
    }
    let name = context(broker)?.child(key)?;
    // Still at the version that was decided on, or another broker's change would be lost.
    let unchanged = Condition::Older(previous.map_or(0, |record| record.version.saturating_add(1)));
    broker
        .naming()
        .rebind(&name, seal(broker, key, &record), unchanged)
        .await
        .map_err(|error| match error.kind {
            ErrorKind::Mismatch => {
                Error::Refused("somebody else changed it at the same moment; try again".into())
            }
            _ => error.into(),
        })?;
    ledger.records.insert(key.into(), record);
    ledger.enforce(broker).await;
    ledger.save(broker).await
}

impl Ledger {
    /// A first `adminPwd` only fills a gap in the domain; a changed one replaces the domain's.
    fn configure_admin(&mut self, password: &str) {
        if self
            .configured_admin
            .as_ref()
            .is_some_and(|before| before.accepts(password))
        {
            return;
        }
        let (key, verifier) = (user_key(ADMIN), Verifier::new(password));
        let fact = Fact::User(admin_user(&verifier));
        let was_changed = self.configured_admin.replace(verifier).is_some();
        match self.records.get(&key) {
            // It must not spread to brokers that others can reach.
            _ if password == SAMPLE_ADMIN_PASSWORD => {}
            previous if was_changed => {
                drop(self.records.insert(key, Record::after(previous, fact)))
            }
            None => drop(self.records.insert(key, Record { version: 1, fact })),
            Some(_) => {}
        }
    }

    /// Takes what is newer from the naming service, and gives it what it lacks.
    async fn exchange(&mut self, broker: &Broker) -> Result<(), Error> {
        let context = context(broker)?;
        let bindings = match broker.naming().list_private(&context).await {
            Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        let (mut theirs, mut forged) = (Records::new(), Vec::new());
        for binding in bindings {
            match unseal(broker, &binding) {
                Some(record) => drop(theirs.insert(binding.name, record)),
                None => forged.push(binding.name),
            }
        }
        let before = self.records.clone();
        merge(&mut self.records, theirs.clone());
        if self.records != before {
            self.enforce(broker).await;
        }
        self.save(broker).await?;

        let mut operations = Vec::new();
        for (key, record) in self
            .records
            .iter()
            .filter(|(key, record)| theirs.get(*key) != Some(record))
        {
            let condition = if forged.binary_search(key).is_ok() {
                Condition::Any
            } else {
                Condition::Older(record.version)
            };
            operations.push(Operation::Rebind {
                name: context.child(key)?,
                entry: seal(broker, key, record),
                condition,
            });
        }
        broker.naming().apply(operations).await?;
        Ok(())
    }

    /// Merges, because the members of a cluster share the document.
    async fn save(&self, broker: &Broker) -> Result<(), Error> {
        loop {
            let document = broker.store().document(DOCUMENT).await?;
            let version = document.as_ref().map(|document| document.version);
            let stored = document
                .map(|document| read(document.value))
                .transpose()?
                .unwrap_or_default();
            let mut merged = stored.clone();
            merge(&mut merged.records, self.records.clone());
            if broker.security().admin_password.is_some() {
                merged.configured_admin.clone_from(&self.configured_admin);
            }
            if merged == stored
                || broker
                    .store()
                    .swap_document(DOCUMENT, version, Some(json!(merged)))
                    .await?
            {
                return Ok(());
            }
        }
    }

    async fn enforce(&self, broker: &Broker) {
        let (security, settings) = (broker.security(), broker.settings());
        let admin = self
            .configured_admin
            .as_ref()
            .filter(|_| security.admin_password.is_some());
        let mut policy = Policy::new(
            &settings.domain,
            settings.default_access,
            &self.records,
            admin,
        );
        policy.login_required = security.secret.is_some()
            && (security.is_exposed || !self.is_settled || !policy.users.is_empty());
        let policy = Arc::new(policy);
        let before = std::mem::replace(&mut *locked(&security.policy), policy.clone());
        broker.engine().send(Input::Rights(policy.clone())).await;

        let has_new_password = |user: &String| {
            policy.users.contains_key(user) && before.verifier(user) != policy.verifier(user)
        };
        if before.users.keys().any(has_new_password) {
            for client in broker
                .engine()
                .call(Engine::clients)
                .await
                .unwrap_or_default()
            {
                if client.user.as_ref().is_some_and(has_new_password) {
                    let _unless_gone = broker
                        .engine()
                        .command(Command::Disconnect(client.connection))
                        .await;
                }
            }
        }
    }
}

fn read(document: serde_json::Value) -> Result<Ledger, Error> {
    serde_json::from_value(document).map_err(|_| Error::Refused("the store's users and roles are unreadable; run the release that wrote them, or restore a backup".into()))
}

fn context(broker: &Broker) -> Result<Name, Error> {
    Ok(Name::new([broker.config().domain.as_str(), CONTEXT])?)
}

fn signed_text(broker: &Broker, key: &str, record: &Record) -> Vec<u8> {
    json!([broker.config().domain, key, record])
        .to_string()
        .into_bytes()
}

/// Signed, so that a naming service without the secret, or a false one, cannot add a user.
fn seal(broker: &Broker, key: &str, record: &Record) -> Entry {
    let signature = broker
        .security()
        .secret
        .as_ref()
        .map(|secret| secret.sign(SIGNING_PURPOSE, &signed_text(broker, key, record)));
    Entry::new(Kind::Private)
        .with_version(record.version)
        .with_settings(json!({ "fact": record.fact, "signature": signature }))
}

fn unseal(broker: &Broker, Binding { name, entry, .. }: &Binding) -> Option<Record> {
    let record = Record {
        version: entry.version?,
        fact: Fact::deserialize(&entry.settings["fact"]).ok()?,
    };
    let signature = entry.settings["signature"].as_str().unwrap_or_default();
    let secret = broker.security().secret.as_ref();
    secret
        .is_none_or(|secret| {
            secret.verify(
                SIGNING_PURPOSE,
                &signed_text(broker, name, &record),
                signature,
            )
        })
        .then_some(record)
}
