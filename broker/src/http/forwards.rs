//! Forwards.

use std::collections::BTreeMap;

use axum::response::IntoResponse;
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use waypost_engine::Address;

use super::call::{self, Answer, Call, Refusal, count};
use super::peers::{Listing, Place};
use super::route::Access::Administrator;
use super::route::{PAGING, Route};
use super::why::Finding;
use crate::forward::{self, Forward, Report};
use crate::{Broker, Error};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /v1/forwards",
            Administrator,
            list,
            "List the domain's forwards",
        )
        .query(PAGING)
        .gives("[Forward]"),
        Route::new(
            "PUT /v1/forwards/{name}",
            Administrator,
            add,
            "Add a forward, unless it exists as described",
        )
        .takes("NewForward")
        .gives("AddedForward"),
        Route::new(
            "DELETE /v1/forwards/{name}",
            Administrator,
            delete,
            "Delete a forward, with what its subscription holds",
        )
        .gives("Count"),
    ]
}

async fn list(call: Call) -> Answer {
    let mut reports = call.searched(forward::reports(call.broker()));
    let mut unreachable = Vec::new();
    for reply in call.ask_others::<Listing<Report>>().await {
        match reply.outcome {
            Ok(theirs) => reports.extend(theirs.items),
            Err(reason) => unreachable.push(reason),
        }
    }
    // Every broker knows every forward; the one that runs it knows best.
    reports.sort_by_key(|report| report.server.is_some());
    let by_name: BTreeMap<_, _> = reports
        .into_iter()
        .map(|report| (report.name.clone(), report))
        .collect();
    call.page(Listing {
        unreachable,
        ..Vec::from_iter(by_name.into_values()).into()
    })
}

async fn add(call: Call) -> Answer {
    let (broker, name) = (call.broker(), call.part("name"));
    let forward = Forward::new(call.json()?, broker.config())?;
    match call.place_of(&forward.anchor).await? {
        Place::Here => {}
        Place::At(url) => return call.relay(&url).await,
        Place::Down { reason, .. } => return Err(Error::Unavailable(reason).into()),
    }
    let (source, target) = (forward.source.to_string(), forward.target.to_string());
    let created = forward::add(broker, name, forward).await?;
    call::json(json!({ "name": name, "source": source, "target": target, "created": created }))
}

async fn delete(call: Call) -> Answer {
    let (broker, name) = (call.broker(), call.part("name"));
    let forward = forward::current(broker)
        .await?
        .remove(name)
        .ok_or_else(|| {
            Error::NotFound(format!(
                "there is no forward `{name}`; `jmadmin forward list` shows those that exist"
            ))
        })?;
    match call.place_of(&forward.anchor).await {
        Ok(Place::At(url)) => return call.relay(&url).await,
        Ok(Place::Down { reason, .. }) if forward.subscribes => {
            return Err(Error::Unavailable(reason).into());
        }
        Ok(_) | Err(Error::NotFound(_)) => forward::delete(broker, name, &forward).await?,
        Err(error) => return Err(error.into()),
    }
    count(1)
}

/// What holds up the forwards from a destination that runs here.
pub(super) fn findings(broker: &Broker, source: &Address) -> Vec<Finding> {
    let (source, reports) = (source.to_string(), forward::reports(broker).into_iter());
    let finding = |report: Report| {
        let text = format!(
            "The forward `{}` is held up: {}.",
            report.name, report.problem?
        );
        Some(Finding::new("forward", true, text))
    };
    reports
        .filter(|report| report.source == source && report.server.is_some())
        .filter_map(finding)
        .collect()
}

/// The names of the forwards from and to a destination.
pub(super) async fn using(call: &Call, address: &Address) -> Result<Vec<String>, Error> {
    let forwards = forward::current(call.broker()).await?.into_iter();
    Ok(forwards
        .filter(|(_, forward)| forward.uses(address))
        .map(|(name, _)| name)
        .collect())
}

/// Deletes forwards for the caller of another route.
pub(super) async fn delete_all(call: &Call, names: Vec<String>) -> Result<(), Refusal> {
    for name in names {
        call.require_administrator("delete a forward")?;
        let mut head = call.head.clone();
        let path = format!(
            "/v1/forwards/{}",
            utf8_percent_encode(&name, NON_ALPHANUMERIC)
        );
        head.uri = path
            .parse()
            .map_err(|_| Error::Invalid(format!("`{name}` is too long a name")))?;
        let deletion = Call {
            api: call.api.clone(),
            head,
            path: [("name".into(), name.clone())].into(),
            query: Vec::new(),
            body: Bytes::new(),
            user: call.user.clone(),
            is_from_broker: call.is_from_broker,
        };
        if !delete(deletion).await.into_response().status().is_success() {
            return Err(Error::Unavailable(format!(
                "the forward `{name}` cannot be deleted now; `jmadmin forward delete {name}` says why"
            )).into());
        }
    }
    Ok(())
}
