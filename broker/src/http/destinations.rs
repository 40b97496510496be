//! Listing, creating, changing and deleting destinations.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};
use waypost_engine::{Address, Command, DEAD_QUEUE, Engine};
use waypost_naming_service::{Kind, Name};
use waypost_settings::{DestinationKind, LiveChange, SettingInForce, matches_pattern};

use super::call::{self, Answer, Call, Refusal, count, setting_text};
use super::forwards;
use super::peers::{Listing, Place};
use super::route::Access::{Administrator, Security};
use super::route::{PAGING, Route};
use super::sessions;
use super::survey::{self, Row, exact_report};
use super::why::{self, Finding, counted};
use crate::{Error, LiveSettings, live_settings};

pub(super) fn routes() -> Vec<Route> {
    let command = |line, command: fn(Address) -> Command, summary| {
        let run = move |call: Call, address| async move {
            count(call.broker().engine().command(command(address)).await?)
        };
        Route::new(line, Security, move |call| call.at_owner(run), summary).gives("Count")
    };
    vec![
        Route::new(
            "GET /v1/destinations",
            Administrator,
            list,
            "List the domain's destinations",
        )
        .query(&[
            (
                "name",
                "string",
                "One name, which must exist, or a pattern with *",
            ),
            ("kind", "string", "queue or topic"),
            ("server", "string", "Only those whose home this is"),
            ("stuck", "boolean", "Only those that need attention"),
            (
                "system",
                "boolean",
                "Also temporary destinations and the servers' own; a dead queue that holds messages always shows",
            ),
            ("sort", "string", "name (the default) or depth"),
            (
                "cached",
                "boolean",
                "A server with thousands of destinations may give figures some seconds old",
            ),
        ])
        .query(PAGING)
        .gives("[Destination]"),
        Route::new(
            "GET /v1/destinations/{name}",
            Security,
            show,
            "One destination, with its consumers, settings and findings",
        )
        .gives("DestinationDetail"),
        Route::new(
            "PUT /v1/destinations/{name}",
            Security,
            create,
            "Create a destination, unless it exists as described",
        )
        .takes("NewDestination")
        .gives("Created"),
        Route::new(
            "DELETE /v1/destinations/{name}",
            Security,
            |call| call.at_owner(delete),
            "Delete a destination",
        )
        .query(&[(
            "force",
            "boolean",
            "Delete its messages, consumers, subscriptions and forwards with it",
        )])
        .gives("Count"),
        Route::new(
            "GET /v1/destinations/{name}/why",
            Security,
            explain,
            "Why its messages do not move",
        )
        .gives("Findings"),
        Route::new(
            "GET /v1/destinations/{name}/settings",
            Security,
            |call| call.at_owner(show_settings),
            "Its settings, and where each comes from",
        )
        .gives("SettingsInForce"),
        Route::new(
            "PATCH /v1/destinations/{name}/settings",
            Security,
            |call| call.at_owner(change_settings),
            "Change its settings, at once and lastingly",
        )
        .takes("Settings")
        .gives("SettingsInForce"),
        command(
            "POST /v1/destinations/{name}/purge",
            Command::Purge,
            "Remove every message that no consumer holds",
        ),
        command(
            "POST /v1/destinations/{name}/close",
            Command::Close,
            "Take it out of memory until its next use",
        ),
        Route::new(
            "POST /v1/destinations/{name}/compact",
            Security,
            |call| call.at_owner(compact),
            "Give back the space of consumed messages now",
        )
        .gives("Count"),
    ]
}

/// What the query of a list asks for.
struct Filter<'a> {
    pattern: Option<String>,
    search: Option<String>,
    kind: Option<DestinationKind>,
    server: Option<&'a str>,
    only_stuck: bool,
    with_system: bool,
}

impl<'a> Filter<'a> {
    fn of(call: &'a Call) -> Result<Self, Error> {
        let pattern = call
            .text("name")
            .map(|name| call.broker().address(name))
            .transpose()?;
        if let Some(foreign) = pattern
            .as_ref()
            .filter(|name| name.domain() != call.broker().config().domain)
        {
            return Err(Error::Invalid(format!(
                "`{foreign}` lies in another domain; ask one of its brokers"
            )));
        }
        let server = call
            .text("name")
            .and_then(|name| name.split_once("/Servers/")?.1.split('/').next());
        let kind = call.choice("kind", &["queue", "topic"])?;
        Ok(Self {
            with_system: call.flag("system")?
                || pattern
                    .as_ref()
                    .is_some_and(|name| !matches!(name, Address::Named { .. })),
            pattern: pattern.map(|address| address.bare()),
            search: call.text("search").map(str::to_lowercase),
            kind: kind.map(|kind| {
                if kind == "queue" {
                    DestinationKind::Queue
                } else {
                    DestinationKind::Topic
                }
            }),
            server: call.text("server").or(server),
            only_stuck: call.flag("stuck")?,
        })
    }

    fn admits(&self, row: &Row) -> bool {
        (self.with_system || !row.system || row.name == DEAD_QUEUE && row.depth > Some(0))
            && (!self.only_stuck || row.attention.is_some())
            && self.kind.is_none_or(|kind| kind == row.kind)
            && self.server.is_none_or(|server| server == row.server)
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| matches_pattern(pattern, &row.name))
            && self
                .search
                .as_ref()
                .is_none_or(|text| row.name.to_lowercase().contains(text))
    }

    fn only_name(&self) -> Option<&str> {
        self.pattern
            .as_deref()
            .filter(|pattern| !pattern.contains('*'))
    }
}

async fn list(call: Call) -> Answer {
    let (filter, broker) = (Filter::of(&call)?, call.broker());
    let by_depth = call.choice("sort", &["name", "depth"])? == Some("depth");
    let order = |one: &Row, other: &Row| {
        let depth = |row: &Row| Reverse(row.depth.filter(|_| by_depth));
        (depth(one), &one.name, &one.server).cmp(&(depth(other), &other.name, &other.server))
    };
    let rows = match filter.only_name() {
        Some(name) => {
            let report = exact_report(broker, &broker.address(name)?).await;
            Vec::from_iter(report.map(|report| Row::of(&report, broker, call.now()))).into()
        }
        None => survey::rows(&call).await?,
    };
    let mut ours: Vec<_> = rows.iter().filter(|row| filter.admits(row)).collect();
    ours.sort_by(|one, other| order(one, other));
    let items = ours
        .iter()
        .take(call.page_range()?.1)
        .copied()
        .cloned()
        .collect();
    let mut listing = Listing {
        items,
        total: ours.len(),
        unreachable: Vec::new(),
    };
    for reply in call.ask_others().await {
        if reply.outcome.is_err() && !filter.only_stuck {
            let mut down = bound_to(&call, &reply.server).await;
            // Another member of its cluster may have answered.
            if !listing.items.iter().any(|row| row.server == reply.server) {
                down.retain(|row| filter.admits(row));
                listing.absorb(Ok(down.into()));
            }
        }
        listing.absorb(reply.outcome);
    }
    listing
        .items
        .sort_by(|one, other| order(one, other).then(other.up.cmp(&one.up)));
    listing
        .items
        .dedup_by(|later, earlier| later.address == earlier.address && !later.up);
    if let Some(name) = filter
        .only_name()
        .filter(|_| listing.total == 0 && call.hops() == 0)
    {
        call.place_of(&broker.address(name)?).await?;
    }
    call.page(listing)
}

/// The destinations of a server that does not answer, as the naming service knows them.
async fn bound_to(call: &Call, server: &str) -> Vec<Row> {
    let config = call.broker().config();
    let Ok(context) = Name::new([&config.domain, &config.queues_context]) else {
        return Vec::new();
    };
    let bindings = call
        .broker()
        .naming()
        .list_of_server(&context, server)
        .await
        .unwrap_or_default();
    let rows = bindings.into_iter().map(|binding| {
        let kind = if binding.entry.kind == Kind::Topic {
            DestinationKind::Topic
        } else {
            DestinationKind::Queue
        };
        Row::down(
            &Address::Named {
                domain: config.domain.clone(),
                name: binding.name,
            },
            kind,
            server,
        )
    });
    rows.collect()
}

async fn show(call: Call) -> Answer {
    call::json(detail(&call).await?)
}

async fn explain(call: Call) -> Answer {
    call::json(&detail(&call).await?["findings"])
}

/// The same for `/why`, of which a relayed answer has only the findings.
async fn detail(call: &Call) -> Result<Value, Error> {
    let (broker, address) = (call.broker(), call.own_address()?);
    let (kind, reason) = match call.place_of(&address).await? {
        Place::Here => return detail_here(call, &address).await,
        Place::Down { kind, reason } => (kind, reason),
        Place::At(url) => match call.repeat_at(&url).await {
            Ok(answer) if !answer.status.is_success() => {
                return Err(Error::Unavailable(answer.message()));
            }
            Ok(answer) => {
                let answer: Value = answer
                    .json()
                    .map_err(|error| Error::Unavailable(error.to_string()))?;
                return Ok(if answer.is_array() {
                    json!({ "findings": answer })
                } else {
                    answer
                });
            }
            Err(error) => (
                None,
                format!("its home is down or does not answer ({error}); see `jmadmin status`"),
            ),
        },
    };
    let binding = broker
        .naming()
        .resolve(&broker.directory().name_of(&address.bare())?)
        .await
        .ok();
    let is_topic = binding
        .as_ref()
        .is_some_and(|binding| binding.kind == Kind::Topic);
    let kind = kind.unwrap_or(if is_topic {
        DestinationKind::Topic
    } else {
        DestinationKind::Queue
    });
    let server = binding
        .and_then(|binding| binding.server)
        .unwrap_or("unknown".into());
    let mut detail = json!(Row::down(&address, kind, &server));
    let text = format!(
        "Nothing moves at server {server}: {reason}. Consumers wait, and sends fail after `sendTimeout`."
    );
    detail["findings"] = json!([Finding::new("home-down", true, text)]);
    Ok(detail)
}

async fn detail_here(call: &Call, address: &Address) -> Result<Value, Error> {
    let (broker, now) = (call.broker(), call.now());
    let report = exact_report(broker, address).await?;
    let transactions = broker.engine().call(Engine::transactions).await?;
    let mut findings = why::explain(&report, &transactions, now);
    findings.extend(forwards::findings(broker, address));
    if report.blocked_by.is_none() {
        let reasons = broker.unready_reasons().await.into_iter();
        findings.extend(reasons.map(|reason| {
            Finding::new(
                "not-ready",
                true,
                format!("Its broker is not ready: {reason}."),
            )
        }));
    }
    if findings.is_empty() {
        findings.push(why::all_is_well(&report));
    }
    let mut detail = json!(Row::of(&report, broker, now));
    detail["findings"] = json!(findings);
    detail["settings"] = json!(settings_of(call, address).await?);
    detail["subscriptions"] = json!(sessions::subscriptions_of(&report, broker));
    detail["consumerList"] = report
        .subscriptions
        .iter()
        .flat_map(|one| &one.consumers)
        .take(1000)
        .map(|one| json!(one))
        .collect();
    detail["cachedMessages"] = json!(report.cached_messages);
    Ok(detail)
}

async fn settings_of(call: &Call, address: &Address) -> Result<Vec<SettingInForce>, Error> {
    let entry = call.broker().directory().entry(&address.bare()).await?;
    Ok(call
        .broker()
        .settings()
        .describe_destination(&entry.name, &live_settings(&entry.settings)))
}

async fn show_settings(call: Call, address: Address) -> Answer {
    call::json(settings_of(&call, &address).await?)
}

fn changes(settings: &BTreeMap<String, Value>) -> Result<Vec<LiveChange>, Error> {
    let changes = settings
        .iter()
        .map(|(key, value)| LiveChange::new(key, &setting_text(value)));
    changes
        .collect::<Result<_, _>>()
        .map_err(|error| Error::Invalid(error.to_string()))
}

/// Refuses a `deadQueue` that would carry dead messages round in a circle.
fn check_dead_queue(call: &Call, address: &Address, changes: &[LiveChange]) -> Result<(), Refusal> {
    if changes.iter().any(|change| change.key == "deadQueue") {
        call.require_administrator("send dead messages to another queue")?;
    }
    match changes
        .iter()
        .find(|change| change.key == "deadQueue")
        .and_then(|change| change.value.as_ref())
    {
        Some(queue) if call.broker().address(queue)? == *address => Err(Error::Invalid(
            "deadQueue: a destination cannot be its own dead queue; name another".into(),
        )
        .into()),
        _ => Ok(()),
    }
}

async fn change_settings(call: Call, address: Address) -> Answer {
    let changes = changes(&call.json()?)?;
    check_dead_queue(&call, &address, &changes)?;
    call.broker()
        .directory()
        .change_settings(&address.bare(), &changes)
        .await?;
    show_settings(call, address).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewDestination {
    kind: Option<DestinationKind>,
    server: Option<String>,
    #[serde(default)]
    settings: BTreeMap<String, Value>,
}

async fn create(call: Call) -> Answer {
    let (broker, address, new) = (
        call.broker(),
        call.own_address()?,
        call.json::<NewDestination>()?,
    );
    let (name, changes) = (address.bare(), changes(&new.settings)?);
    check_dead_queue(&call, &address, &changes)?;
    let rules = broker
        .settings()
        .for_destination(&name, None, LiveSettings::new());
    let server = match new.server {
        Some(server) => Some(server),
        None if call.hops() > 0 => None,
        None => {
            let bound = broker
                .naming()
                .resolve_now(&broker.directory().name_of(&name)?)
                .await;
            bound.ok().and_then(|binding| binding.server).or(rules.home)
        }
    };
    if let Some(server) = server.filter(|server| *server != broker.config().server) {
        return call.relay(&call.brokers_of(&server).await?[0].http).await;
    }
    let kind = new.kind.or(rules.kind).unwrap_or(DestinationKind::Queue);
    let created = broker
        .directory()
        .create(&address.to_string(), kind, &changes)
        .await?;
    if !created {
        let live = live_settings(&broker.directory().entry(&name).await?.settings);
        if changes
            .iter()
            .any(|change| live.get(change.key) != change.value.as_ref())
        {
            return Err(Error::Taken(format!(
                "`{name}` already exists with other settings; change them with `jmadmin set`"
            ))
            .into());
        }
    }
    let server = &broker.config().server;
    let answer = json!({
        "name": name, "address": address.to_string(),
        "kind": kind, "server": server, "created": created,
    });
    Ok((
        if created {
            StatusCode::CREATED
        } else {
            StatusCode::OK
        },
        Json(answer),
    )
        .into_response())
}

async fn delete(call: Call, address: Address) -> Answer {
    let engine = call.broker().engine();
    // One that cannot be loaded accepts nothing anyway.
    let hold_sends = async |duration| {
        _ = engine
            .command(Command::HoldSends(address.clone(), duration))
            .await
    };
    hold_sends(std::time::Duration::from_secs(60)).await;
    let answer = delete_unless_in_use(&call, &address).await;
    hold_sends(std::time::Duration::ZERO).await;
    answer
}

async fn delete_unless_in_use(call: &Call, address: &Address) -> Answer {
    let (broker, name) = (call.broker(), address.bare());
    let report = exact_report(broker, address).await?;
    let durable = report
        .subscriptions
        .iter()
        .filter(|one| one.durable && one.name.is_some())
        .count();
    let forwards = forwards::using(call, address).await?;
    let contents = [
        (forwards.len() as u64, "forward"),
        (report.depth + report.staged, "message"),
        (report.consumers, "consumer"),
        (durable as u64, "durable subscription"),
        (report.fault.iter().count() as u64, "unreadable part"),
    ];
    let contents: Vec<_> = contents
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| counted(*count, noun))
        .collect();
    if !contents.is_empty() && !call.flag("force")? && matches!(address, Address::Named { .. }) {
        let contents = contents.join(" and ");
        return Err(Error::Refused(format!(
            "`{name}` has {contents}; add --force to delete all that with it"
        ))
        .into());
    }
    if matches!(address, Address::Named { .. }) {
        forwards::delete_all(call, forwards).await?;
    }
    broker.directory().delete(&name).await?;
    count(report.depth)
}

async fn compact(call: Call, address: Address) -> Answer {
    let rewritten = call
        .broker()
        .engine()
        .command(Command::Compact(address))
        .await?;
    call.broker().store().compact().await?;
    count(rewritten)
}
